"""What the Python tests and the benchmark share. Test modules import from here, never from each
other.

A test starts the real Nunatak binary with `server.Server`, and talks to it over HTTP or through a
real client. Everything that Nunatak talks to in turn also runs on loopback, and belongs to the
test.

- `servers` starts real programs: PostgreSQL, object stores, other catalogs and OIDC providers.
- `stand_ins` imitates the services that cannot run here, such as Google Cloud.
- `backends` puts those together as every kind of external catalog, behind one interface.
- `proxy` loses, delays or holds chosen requests on their way to any of them.
- `faults` is the fault run, which checks the server's guarantees while things crash.
- `engines`, `flink`, `kafka`, `browser` and `cli` drive the clients: engines, Chromium and commands.
- `containers` runs Podman, and `images` makes stand-ins for base images.
- `manual` reads the code blocks of the documentation.
- `tables`, `large_table`, `wide_tables`, `sample_data` and `payloads` make test data.
- `jobs` runs maintenance jobs, and `proxied_storage` lets a test interrupt them.
- `replies` and `specification` check what the server answers.
- `fixtures` has the pytest fixtures that every folder of tests can use.
- `processes` and `paths` find ports and folders, and wait for things to happen.
"""
