"""Forecasters that are made of others."""
