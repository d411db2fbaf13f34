"""Imitations of the services that cannot run on loopback, or that a test must be able to script.

Each stand-in is a Python function or object that answers HTTP requests, served by `http.stand_in`.
It runs in the test's own process, so the test can change its answers and see what it was asked.
"""
