"""Fitting, calibration, and doing both again as a collection changes, for any engine."""
