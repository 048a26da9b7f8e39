"""Derivatives of RNN, GRU and LSTM."""
