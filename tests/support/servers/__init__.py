"""Real servers that Nunatak depends on, each started on loopback and stopped by the test.

`tests/run` installs the programs, and names them in `NUNATAK_TEST_*` variables. A test that uses
one carries the matching marker from `pytest.ini`, so that it is left out where the program is
missing.
"""
