"""The time loop of LSTM and GRU."""
