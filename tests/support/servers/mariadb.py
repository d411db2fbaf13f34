"""A MariaDB server, as the database of a JDBC catalog.

Its defaults are the least helpful that a site may have: the collation ignores case and accents, a text
that does not fit is cut off, and a session stays in a transaction until it is told otherwise.
"""

import dataclasses
import os
import subprocess
import tempfile
import uuid

import pymysql

from support.processes import free_port, running

USER = "iceberg"
PASSWORD = "hunter2"
SMALL_AND_QUICK = [
    "--innodb-log-file-size=4M",
    "--innodb-buffer-pool-size=16M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--skip-name-resolve",
]
UNHELPFUL_DEFAULTS = [
    "--character-set-server=utf8mb4",
    "--collation-server=utf8mb4_general_ci",
    "--sql-mode=",
    "--autocommit=0",
]


class MariaDb:
    """A server that runs until the exit stack is closed. `settings` are further flags for it."""

    def __init__(self, stack, *settings):
        self.port = free_port()
        home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        common = ["--no-defaults", f"--datadir={home}/data", f"--tmpdir={home}", *SMALL_AND_QUICK]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        accounts = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(["mariadb-install-db", *common, *accounts], check=True, **quiet)
        command = ["mariadbd", *common, *UNHELPFUL_DEFAULTS, *settings]
        command += ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={home}/socket"]
        # MariaDB runs as root only if it is told to.
        command += ["--user=root"] if os.getuid() == 0 else []
        stack.enter_context(running(command, self.port, **quiet))
        self.sql(f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}'")

    def connect(self, database=None):
        """Opens an administrator's session, in which each statement commits by itself."""
        address = {"host": "127.0.0.1", "port": self.port, "ssl_disabled": True}
        return pymysql.connect(user="root", database=database, autocommit=True, **address)

    def sql(self, statement, database=None):
        """Runs one statement as the administrator, and returns its rows."""
        with self.connect(database) as session, session.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def new_database(self, options=""):
        name = f"test{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name} {options}")
        self.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER ON {name}.* TO {USER}")
        return Database(self, name)


@dataclasses.dataclass
class Database:
    """One database of a server, with its address as each client spells it."""

    server: MariaDb
    name: str

    def __post_init__(self):
        address = f"127.0.0.1:{self.server.port}/{self.name}"
        self.login = {"authenticationType": "BASIC", "username": USER, "password": PASSWORD}
        self.uri = f"mysql://{address}"
        # Without the last parameter, Java takes another database's SQL tables for this one's.
        parameters = f"user={USER}&password={PASSWORD}&nullDatabaseMeansCurrent=true"
        self.java_uri = f"jdbc:mariadb://{address}?{parameters}"
        self.sqlalchemy_uri = f"mysql+pymysql://{USER}:{PASSWORD}@{address}"

    def sql(self, statement):
        return self.server.sql(statement, self.name)
