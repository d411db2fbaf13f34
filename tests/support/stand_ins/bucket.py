"""The operations on objects that S3 and Google's XML API have in common, on a dict."""

import re


def answer(objects, method, key, query, body):
    if "delete" in query:
        keys = re.findall("<Key>(.*?)</Key>", body.decode())
        for each in keys:
            objects.pop(each, None)
        deleted = "".join(f"<Deleted><Key>{each}</Key></Deleted>" for each in keys)
        return 200, {}, f"<DeleteResult>{deleted}</DeleteResult>".encode()
    if not key:
        return 200, {}, listing(objects, query.get("prefix", ""), query.get("delimiter"))
    if method == "PUT":
        objects[key] = body
    if key not in objects:
        return 404, {}, b""
    content = objects.pop(key) if method == "DELETE" else objects[key]
    headers = {
        "ETag": f'"{hash(content)}"',
        "x-goog-generation": "1",
        "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT",
    }
    return 200, headers, content if method in ("GET", "HEAD") else b""


def listing(objects, prefix, delimiter):
    names = [name for name in objects if name.startswith(prefix)]
    deeper = {name for name in names if delimiter and "/" in name.removeprefix(prefix)}
    file = "<Contents><Key>{}</Key><Size>1</Size>"
    file += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
    entries = [file.format(name) for name in names if name not in deeper]
    folders = {name[: name.index("/", len(prefix)) + 1] for name in deeper}
    entries += [f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" for folder in folders]
    return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()
