"""The fault run: many clients use a deployment while its parts crash, hang and lose messages.

- `deployments` starts the servers, and has one method for each kind of fault.
- `run` drives the clients, injects the faults, and records what each client was told.
- `lifecycle` adds clients that write real files and drop tables, to catch a wrong deletion.
- `history` compares the record with the tables' metadata files, and names each broken guarantee.

docs/guarantees.md lists the guarantees.
"""
