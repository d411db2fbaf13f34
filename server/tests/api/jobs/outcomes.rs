//! Tests what is made known about jobs that have failed or skipped work, and the lists of jobs.

use super::*;

fn create_damaged_table(client: &Client, name: &str) {
    client.create_table(name, json!({}));
    client.damage(name);
}

#[test]
fn a_failed_job_has_a_cause_a_next_step_an_event_and_a_line_in_the_log() {
    let server = Server::start();
    create_damaged_table(&server, "t");
    let job = await_end(
        &server,
        &start(&server, "default", "t", "rewrite-manifests"),
    );
    assert_eq!(job["state"], "failed");
    assert!(text(&job["error"]).contains("gone.avro"), "{job}");
    assert!(text(&job["nextStep"]).contains("nunatak rollback"), "{job}");
    assert_eq!(jobs_in(&server, "default")[0]["nextStep"], job["nextStep"]);

    let mut last = Value::Null;
    eventually("the failure is an event", || {
        let events = server.get("m/events").ok();
        last = events["events"].as_array().unwrap().last().unwrap().clone();
        last["type"] == "nunatak.fail-maintenance"
    });
    let detail = format!("rewrite-manifests: {}", text(&job["error"]));
    assert_eq!(
        ["requestId", "object", "detail"].map(|field| text(&last["data"][field])),
        [text(&job["id"]), "table ns.t", &detail]
    );
    eventually("the failure is logged", || {
        let output = server.process.output();
        let mut lines = output.lines();
        lines.any(|line| {
            line.contains("a maintenance job failed") && line.contains(text(&job["id"]))
        })
    });
    let inspection = server.get("m/catalogs/default/health").ok();
    assert_eq!(inspection["tables"][0]["lastJob"], job);
}

#[test]
fn a_policy_repeats_a_failed_job_once_the_cause_may_have_gone() {
    let site = Site::new();
    // Time alone would make the policy try again after 24 intervals.
    let hold_time = || site.execute("UPDATE hindrances SET retry_ms = 99999999999999");
    let server = serve(&site, &[]);
    // A replica with other settings is no sign that anything has changed.
    let _replica = serve(&site, &[("NUNATAK_MEMORY_LIMIT", "512MB")]);
    create_damaged_table(&server, "t");
    server.create_table("clock", json!({}));
    enable(&server, "metadata-compaction");
    let count = |table: &str, state: &str| {
        let jobs = server.get(&format!("{}?state={state}", jobs_path("default", table)));
        jobs.ok()["jobs"].as_array().unwrap().len()
    };
    eventually("the job has failed", || hold_time() == 1);
    // Each job on `clock` shows that an interval has passed.
    for round in 0..3 {
        let before = count("clock", "finished");
        let change = set_property("k", &round.to_string());
        server.commit("clock", change).ok();
        eventually("it has had a job", || count("clock", "finished") > before);
    }
    assert_eq!(count("t", "failed"), 1);

    let change = json!({"properties": {"mended": "perhaps"}});
    server.put("m/catalogs/default", change).ok();
    eventually("the catalog's change has led to a job", || {
        count("t", "failed") == 2
    });
    assert_eq!(site.execute("UPDATE hindrances SET retry_ms = 0"), 1);
    eventually("time has led to a job", || count("t", "failed") == 3);
}

#[test]
fn lists_of_jobs_are_filtered_and_paged() {
    let server = Server::start();
    server.create_namespace(&["ns2"]);
    server
        .post("namespaces/ns2/tables", table("other", json!({})))
        .ok();
    create_damaged_table(&server, "bad");
    server.create_table("good", json!({}));
    let run = |path: &str, request: Value| {
        let id = server.post(path, request).expect(202)["id"].take();
        await_end(&server, &format!("{path}/{}", text(&id)));
        id
    };
    let good = jobs_path("default", "good");
    let rewrite = json!({"operation": "rewrite-manifests"});
    let failed = run(&jobs_path("default", "bad"), rewrite.clone());
    let skipping = run(&good, rewrite.clone());
    // A filter must not take a user's text for a field of the job.
    let misleading = server.site.location(r#""state":"failed","skipped":[{"#);
    let dry = json!({"operation": "remove-orphans", "dryRun": true, "locations": [misleading]});
    let dry = run(&good, dry);
    let other = run(
        "m/catalogs/default/namespaces/ns2/tables/other/maintenance",
        rewrite,
    );
    server.site.execute(&format!(
        r#"UPDATE maintenance SET job = REPLACE(job, '"skipped":[]', '"skipped":[{{"reason":"r"}}]')
           WHERE job LIKE '%{}%'"#,
        text(&skipping)
    ));

    let all = "m/catalogs/default/maintenance";
    let list = |path: &str, query: &str| server.get(&format!("{path}?{query}")).ok();
    for (path, query, expected) in [
        (all, "", json!([other, dry, skipping, failed])),
        (all, "namespace=ns", json!([dry, skipping, failed])),
        (all, "state=failed", json!([failed])),
        (all, "state=cancelled", json!([])),
        (all, "skipped=true", json!([skipping])),
        (all, "operation=remove-orphans&state=finished", json!([dry])),
        (&good, "", json!([dry, skipping])),
        (&good, "noDryRuns=true", json!([skipping])),
    ] {
        assert_eq!(each(&list(path, query)["jobs"], "id"), expected, "{query}");
    }
    for path in [all, &good] {
        let job = &list(path, "skipped=true")["jobs"][0];
        assert_eq!(job["skipped"], json!([{"reason": "r"}]));
    }

    let first = list(all, "state=finished&pageSize=2");
    assert_eq!(each(&first["jobs"], "id"), json!([other, dry]));
    let token = text(&first["nextPageToken"]);
    let second = list(all, &format!("state=finished&pageToken={token}"));
    assert_eq!(each(&second["jobs"], "id"), json!([skipping]));
    assert_eq!(second["nextPageToken"], Value::Null);
    server
        .get(&format!("{all}?state=done"))
        .refused(400, "one of running, finished");

    let user = server.user("user", &[("ns2", "TABLE_READ_DATA")]);
    user.get(all).refused(403, "TABLE_READ_DATA");
    user.get(&format!("{all}?namespace=ns"))
        .refused(403, "TABLE_READ_DATA");
    let own = user.get(&format!("{all}?namespace=ns2")).ok();
    assert_eq!(each(&own["jobs"], "id"), json!([other]));
}

#[test]
fn a_failed_job_is_counted_as_failed_and_every_replica_reports_the_queues() {
    let site = Site::new();
    let idle = serve(&site, &[("NUNATAK_JOBS", "none")]);
    let gauge = |name: &str| idle.metric(&format!("nunatak_jobs_{name}{{queue=\"housekeeping\"}}"));
    create_damaged_table(&idle, "damaged");
    create_used_table(&idle, "sound");
    let job = start(&idle, "default", "damaged", "rewrite-manifests");
    eventually("the job waits", || {
        gauge("waiting") == 1 && gauge("longest_wait_seconds") > 0
    });

    let worker = serve(&site, &[]);
    assert_eq!(await_end(&idle, &job)["state"], "failed");
    eventually("the attempt is counted", || {
        worker.metric("nunatak_jobs_total") == 1
    });
    assert_eq!(failed_attempts(&worker), 1);
    eventually("the failure shows", || {
        gauge("last_failure_timestamp_seconds") > 0
    });
    assert_eq!(
        [gauge("last_success_timestamp_seconds"), gauge("waiting")],
        [0, 0]
    );

    start(&idle, "default", "sound", "expire-snapshots");
    eventually("the success shows", || {
        gauge("last_success_timestamp_seconds") > 0
    });
    assert_eq!(failed_attempts(&worker), 1);
}

#[test]
fn a_policys_jobs_are_not_credited_to_a_deleted_principal_or_to_its_namesake() {
    let server = serve(&Site::new(), &[]);
    enable(
        &server.user("ana", &[("", "CATALOG_MANAGE_CONTENT")]),
        "snapshot-expiry",
    );
    let principal_of_job_on = |table: &str| {
        create_used_table(&server, table);
        let jobs = || server.get(&jobs_path("default", table)).ok()["jobs"].take();
        eventually("the policy has started a job", || jobs() != json!([]));
        jobs()[0]["principal"].take()
    };
    assert_eq!(principal_of_job_on("before"), "ana");
    server.delete("m/principals/ana").expect(204);
    server.create_principal("ana");
    assert_eq!(principal_of_job_on("after"), "system$policy");
}
