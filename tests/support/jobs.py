"""Starts maintenance jobs through the management API, and waits for them.

A job runs in the background. Posting a request to a table's `jobs_path` returns the job's id, and
the job is then polled below that path until its state is no longer `running`.
"""

import requests

from support.processes import wait_until
from support.replies import ok

EXPIRE = {"operation": "expire-snapshots", "olderThanMs": 0}


def jobs_path(catalog="default", name="ns.t"):
    """The management path of a table's maintenance jobs."""
    return "catalogs/{}/namespaces/{}/tables/{}/maintenance".format(catalog, *name.split("."))


def await_job(server, path):
    """Waits until the job at `path` has ended, in success or not, and returns the job."""
    # A login for each look would take the server more time than many a job.
    headers = {"Authorization": f"Bearer {server.token()}"}

    def job_if_ended():
        job = ok(requests.get(f"{server.origin}/api/management/v1/{path}", headers=headers))
        return job["state"] != "running" and job

    return wait_until("the job ends", job_if_ended)


def run_job(server, request, *table):
    """Starts a job and returns it once it has ended. `table` holds the arguments of `jobs_path`."""
    path = jobs_path(*table)
    started = server.manage("POST", path, request)
    return await_job(server, f"{path}/{started['id']}")


def run_all_jobs(server, *table):
    """Runs the four jobs so that each does all it can, and requires that they finish."""
    orphans = {"operation": "remove-orphans", "olderThanMs": 0}
    requests = [{"operation": "rewrite-manifests"}, {"operation": "compact"}, EXPIRE, orphans]
    jobs = [run_job(server, request, *table) for request in requests]
    assert all(job["state"] == "finished" for job in jobs), jobs
    return jobs
