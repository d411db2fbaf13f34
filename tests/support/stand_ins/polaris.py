"""A stand-in for an installation of Apache Polaris, as far as an import reads it.

It follows Polaris's specification: each reply has to fit its model in Polaris's own SDK, which is
generated from that. It also has the habits of the real server that matter to a reader. A token needs
a scope, a realm needs its header, listings come in pages, and every namespace has a location that ends
in a slash. The tables and views are real files.
"""

import contextlib
import json
import math
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit

from apache_polaris.sdk.catalog import models as catalog_models
from apache_polaris.sdk.management import models as management_models
from pyiceberg.catalog.sql import SqlCatalog

from support.payloads import SCHEMA, VIEW_VERSION
from support.stand_ins.http import stand_in
from support.tables import ARROW_SCHEMA, local_path

CREDENTIAL = "admin:polaris-secret"
REALM = "PROD"
TOKEN = "token-of-polaris"
REVISION = {"createTimestamp": 1, "lastUpdateTimestamp": 2, "entityVersion": 3}
BUILT_IN_GRANTS = [
    {"type": "catalog", "privilege": "CATALOG_MANAGE_ACCESS"},
    {"type": "catalog", "privilege": "CATALOG_MANAGE_METADATA"},
]


class RefusalError(Exception):
    def __init__(self, status, kind):
        self.status = status
        self.body = {"error": {"message": f"Polaris says {kind}", "type": kind, "code": status}}


def fitting(model, body):
    """Returns the body, after the SDK's model of this name has accepted it."""
    (getattr(management_models, model, None) or getattr(catalog_models, model)).from_dict(body)
    return body


class Catalog:
    """One catalog. Namespaces are tuples of levels, and other names have one more element."""

    def __init__(self, name, folder, **fields):
        self.base = (folder / name).as_uri()
        properties = {"default-base-location": self.base} | fields.pop("properties", {})
        storage = {"storageType": "FILE", "allowedLocations": [self.base]}
        self.definition = {"type": "INTERNAL", "name": name, "properties": properties}
        self.definition |= {"storageConfigInfo": storage} | REVISION | fields
        self.writer = SqlCatalog(name, uri=f"sqlite:///{folder}/{name}.db", warehouse=self.base)
        self.namespaces = {}
        self.views = {}
        self.generic_tables = {}
        self.policies = {}
        # The policies that are attached to each target. The catalog's own name is the empty tuple.
        self.attachments = {}
        self.roles = {"catalog_admin": {"held_by": ["service_admin"], "grants": list(BUILT_IN_GRANTS)}}

    def add_namespace(self, *levels, **properties):
        around = self.namespaces[levels[:-1]]["location"] if levels[:-1] else f"{self.base}/"
        self.namespaces[levels] = {"location": f"{around}{levels[-1]}/"} | properties
        self.writer.create_namespace(levels)

    def add_table(self, *name, location=None):
        """Returns a PyIceberg table, whose commits the stand-in serves."""
        location = location or self.namespaces[name[:-1]]["location"] + name[-1]
        return self.writer.create_table(name, ARROW_SCHEMA, location)

    def add_view(self, *name):
        location = self.namespaces[name[:-1]]["location"] + name[-1]
        metadata = {
            "view-uuid": str(uuid.uuid4()),
            "format-version": 1,
            "location": location,
            "current-version-id": 1,
            "versions": [VIEW_VERSION],
            "version-log": [{"version-id": 1, "timestamp-ms": 1}],
            "schemas": [SCHEMA | {"schema-id": 0}],
        }
        self.views[name] = f"{location}/metadata/00000-{uuid.uuid4()}.metadata.json"
        local_path(self.views[name]).parent.mkdir(parents=True)
        local_path(self.views[name]).write_text(json.dumps(metadata))

    def add_policy(self, *name, kind, content, attached_to=()):
        policy = {"name": name[-1], "policy-type": f"system.{kind}", "inheritable": True, "version": 4}
        self.policies[name] = policy | {"content": json.dumps(content), "description": "From Polaris"}
        for target in attached_to:
            self.attachments.setdefault(target, []).append(name)

    def applicable_policies(self, target):
        nearest = {}
        for depth in range(len(target) + 1):
            for name in self.attachments.get(target[:depth], []):
                place = {"namespace": list(name[:-1]), "inherited": depth < len(target)}
                nearest[self.policies[name]["policy-type"]] = self.policies[name] | place
        return list(nearest.values())

    def tables(self):
        return {
            name: self.writer.load_table(name).metadata_location
            for namespace in self.namespaces
            for name in self.writer.list_tables(namespace)
        }

    def read(self, path, query):
        """Answers a GET below the catalog's prefix, in Iceberg's API or in Polaris's own."""

        def levels(text):
            return tuple(text.split("\x1f")) if text else ()

        def page(field, items):
            start = int(query.get("pageToken") or 0)
            end = start + 1 if "pageToken" in query else len(items)
            return {field: items[start:end], "next-page-token": str(end) if end < len(items) else None}

        match path:
            case ["namespaces"]:
                parent = levels(query.get("parent"))
                children = [list(name) for name in self.namespaces if name[:-1] == parent]
                return fitting("ListNamespacesResponse", page("namespaces", children))
            case ["applicable-policies"]:
                target = levels(query.get("namespace")) + levels(query.get("target-name"))
                policies = {"applicable-policies": self.applicable_policies(target)}
                return fitting("GetApplicablePoliciesResponse", policies)
            case ["namespaces", namespace, *_] if levels(namespace) not in self.namespaces:
                raise RefusalError(404, "NoSuchNamespaceException")
            case ["namespaces", namespace]:
                properties = self.namespaces[levels(namespace)]
                loaded = {"namespace": list(levels(namespace)), "properties": properties}
                return fitting("GetNamespaceResponse", loaded)
            case ["namespaces", namespace, kind]:
                names = [name for name in self.entries(kind) if name[:-1] == levels(namespace)]
                identifiers = [{"namespace": list(name[:-1]), "name": name[-1]} for name in names]
                return fitting("ListTablesResponse", page("identifiers", identifiers))
            case ["namespaces", namespace, kind, name]:
                return self.load(kind, (*levels(namespace), name))
        raise RefusalError(404, "NotFoundException")

    def entries(self, kind):
        others = {"views": self.views, "generic-tables": self.generic_tables, "policies": self.policies}
        return self.tables() if kind == "tables" else others[kind]

    def load(self, kind, name):
        entry = self.entries(kind).get(name)
        if entry is None:
            raise RefusalError(404, "NoSuchTableException")
        if kind == "generic-tables":
            return fitting("LoadGenericTableResponse", {"table": {"name": name[-1]} | entry})
        if kind == "policies":
            return fitting("LoadPolicyResponse", {"policy": entry})
        return {"metadata-location": entry, "metadata": json.loads(local_path(entry).read_text())}


class Polaris:
    """`changes` lists each request that would have changed something."""

    def __init__(self, folder):
        self.folder = folder
        self.url = None
        self.changes = []
        # How many requests a token lasts for, and how many of them are left.
        self.token_lifetime = math.inf
        self.requests_left = math.inf
        self.catalogs = {}
        # Catalogs whose roles the administrator may not read, since it has lost `catalog_admin` there.
        self.closed = set()
        self.principals = {"root": {"clientId": "admin"}}
        self.principal_roles = {"service_admin": {}}
        self.members = {"service_admin": ["root"]}

    def add_catalog(self, name, **fields):
        self.catalogs[name] = Catalog(name, self.folder, **fields)
        return self.catalogs[name]

    def answer(self, request, body):
        try:
            status, reply = 200, self.route(request, body)
        except RefusalError as refusal:
            status, reply = refusal.status, refusal.body
        return status, {"Content-Type": "application/json"}, json.dumps(reply).encode()

    def route(self, request, body):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if request.headers["Polaris-Realm"] != REALM:
            raise RefusalError(404, "MissingOrInvalidRealm")
        if url.path == "/api/catalog/v1/oauth/tokens":
            return self.issue_token(dict(parse_qsl(body.decode())))
        self.requests_left -= 1
        if request.headers["Authorization"] != f"Bearer {TOKEN}" or self.requests_left < 0:
            raise RefusalError(401, "NotAuthorizedException")
        if request.command not in ("GET", "HEAD"):
            self.changes.append(f"{request.command} {url.path}")
            raise RefusalError(403, "ForbiddenException")
        match [unquote(segment) for segment in url.path.split("/")[2:]]:
            case ["management", "v1", *path]:
                return self.read_management(path)
            case ["catalog", "v1", "config"]:
                return self.config(query["warehouse"])
            case ["catalog", "v1", catalog, *path] | ["catalog", "polaris", "v1", catalog, *path]:
                return self.catalogs[catalog].read(path, query)
        raise RefusalError(404, "NotFoundException")

    def issue_token(self, form):
        if form.get("scope") != "PRINCIPAL_ROLE:ALL":
            raise RefusalError(400, "invalid_scope")
        if f"{form.get('client_id')}:{form.get('client_secret')}" != CREDENTIAL:
            raise RefusalError(401, "unauthorized_client")
        self.requests_left = self.token_lifetime
        return {"access_token": TOKEN, "token_type": "bearer", "expires_in": 3600}

    def config(self, catalog):
        namespace = "/v1/{prefix}/namespaces/{namespace}"
        paths = ["/v1/{prefix}/namespaces", namespace]
        for kind in ("table", "view"):
            paths += [f"{namespace}/{kind}s", f"{namespace}/{kind}s/{{{kind}}}"]
        return {
            "defaults": self.catalogs[catalog].definition["properties"],
            "overrides": {"prefix": catalog},
            "endpoints": [f"{method} {path}" for method in ("GET", "POST", "DELETE") for path in paths],
        }

    def read_management(self, path):
        def named(entities, names):
            return [{"name": name} | REVISION | entities[name] for name in names]

        match path:
            case ["catalogs"]:
                return fitting("Catalogs", {"catalogs": [it.definition for it in self.catalogs.values()]})
            case ["principals"]:
                return fitting("Principals", {"principals": named(self.principals, self.principals)})
            case ["principal-roles"]:
                return fitting("PrincipalRoles", {"roles": named(self.principal_roles, self.principal_roles)})
            case ["principal-roles", role, "principals"]:
                members = named(self.principals, self.members.get(role, []))
                return fitting("Principals", {"principals": members})
            case ["catalogs", catalog, *_] if catalog in self.closed:
                raise RefusalError(403, "ForbiddenException")
            case ["catalogs", catalog, "catalog-roles"]:
                roles = self.catalogs[catalog].roles.items()
                listed = [{"name": name, "properties": role.get("properties", {})} for name, role in roles]
                return fitting("CatalogRoles", {"roles": listed})
            case ["catalogs", catalog, "catalog-roles", role, "grants"]:
                return fitting("GrantResources", {"grants": self.catalogs[catalog].roles[role]["grants"]})
            case ["catalogs", catalog, "catalog-roles", role, "principal-roles"]:
                holders = self.catalogs[catalog].roles[role]["held_by"]
                return fitting("PrincipalRoles", {"roles": named(self.principal_roles, holders)})
        raise RefusalError(404, "NotFoundException")


@contextlib.contextmanager
def running_polaris(folder):
    """Yields an installation that has only its administrator. Its catalogs lie below `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    polaris = Polaris(folder)
    with stand_in(polaris.answer) as polaris.url:
        yield polaris
