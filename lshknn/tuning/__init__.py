"""Fitting and calibration, for any engine."""
