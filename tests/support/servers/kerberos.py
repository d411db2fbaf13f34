"""Runs MIT Kerberos's KDC for a realm of the test's own.

Everything is kept in the folder that the KDC is given. A program joins the realm through
KRB5_CONFIG, or through the property java.security.krb5.conf if it runs on Java.
"""

import contextlib
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.processes import free_port, running

REALM = "NUNATAK.TEST"

CLIENT_SETTINGS = """\
[libdefaults]
    default_realm = {realm}
    dns_lookup_kdc = false
    dns_lookup_realm = false
    dns_uri_lookup = false
    dns_canonicalize_hostname = false
    rdns = false
    # Otherwise the machine's search domain would be appended to "localhost".
    qualify_shortname = ""
    # Every message is longer than this, so clients use TCP.
    udp_preference_limit = 1
    # Otherwise a client with a wrong clock would take the KDC's time, which not every site allows.
    kdc_timesync = 0
    # A client that is given no credentials must not find those of whoever runs the tests.
    default_ccache_name = FILE:{folder}/default.ccache
    default_client_keytab_name = FILE:{folder}/default-client.keytab
    default_keytab_name = FILE:{folder}/default.keytab

[realms]
    {realm} = {{
        kdc = 127.0.0.1:{port}
    }}

[domain_realm]
    localhost = {realm}
"""

KDC_SETTINGS = """\
[kdcdefaults]
    # The UDP port of the same number is held by free_port, so the KDC listens only on TCP.
    kdc_listen = ""
    kdc_tcp_listen = 127.0.0.1:{port}

[realms]
    {realm} = {{
        database_name = {folder}/principals
        max_renewable_life = 1d
        key_stash_file = {folder}/master-key
    }}

[logging]
    default = FILE:{folder}/kdc.log
"""


@dataclass(frozen=True)
class Realm:
    """A running realm. A principal may be named with or without the realm's name."""

    name: str
    folder: Path

    @property
    def config(self):
        """The path of the clients' krb5.conf."""
        return self.folder / "krb5.conf"

    def full_name(self, principal):
        return principal if "@" in principal else f"{principal}@{self.name}"

    def keytab(self, principal, lifetime=None, renewable=False):
        """Adds the principal unless it is there already, and returns the path of its keytab.

        From now on its tickets last at most `lifetime` seconds, or a day.
        """
        principal = self.full_name(principal)
        path = self.folder / f"{principal.replace('/', '_')}.keytab"
        # Active Directory and most other realms demand preauthentication.
        policy = ["-maxlife", f"{lifetime}s" if lifetime else "1d", "+requires_preauth"]
        policy += ["-maxrenewlife", "1d" if renewable else "0s"]
        if path.exists():
            self._run("kadmin.local", "modify_principal", *policy, principal)
        else:
            self._run("kadmin.local", "add_principal", "-randkey", *policy, principal)
            self._run("kadmin.local", "ktadd", "-k", path, principal)
        return path

    def kinit(self, principal, keytab, cache_path):
        """Logs in with the keytab, and puts the ticket into a cache file."""
        cache = f"FILE:{cache_path}"
        self._run("kinit", "-r", "1d", "-k", "-t", keytab, "-c", cache, self.full_name(principal))

    def administer(self, *command):
        self._run("kadmin.local", *command)

    def server_variables(self, principal, lifetime=None):
        """With these variables, a Nunatak server logs in as the principal, with its keytab."""
        return {
            "KRB5_CONFIG": str(self.config),
            "NUNATAK_KERBEROS_PRINCIPAL": self.full_name(principal),
            "NUNATAK_KERBEROS_KEYTAB": str(self.keytab(principal, lifetime)),
        }

    def tickets_issued(self, principal):
        """How often the principal has logged in. Tickets for services are not counted."""
        login = rf" AS_REQ .* ISSUE: .*, {re.escape(self.full_name(principal))} for "
        return len(re.findall(login, (self.folder / "kdc.log").read_text()))

    def _environment(self):
        return os.environ | {
            "KRB5_CONFIG": str(self.config),
            "KRB5_KDC_PROFILE": str(self.folder / "kdc.conf"),
        }

    def _run(self, *command):
        done = subprocess.run(command, env=self._environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def kdc(folder):
    """Yields a `Realm` that has no users or services yet. Its KDC logs to FOLDER/kdc.log."""
    folder.mkdir(parents=True, exist_ok=True)
    port = free_port()
    realm = Realm(REALM, folder)
    values = {"realm": realm.name, "folder": folder, "port": port}
    realm.config.write_text(CLIENT_SETTINGS.format(**values))
    (folder / "kdc.conf").write_text(KDC_SETTINGS.format(**values))
    realm._run("kdb5_util", "create", "-s", "-P", "a password for tests")
    with running(["krb5kdc", "-n"], port, env=realm._environment()):
        yield realm
