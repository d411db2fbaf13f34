//! Tests jobs under crashes, outages of the database, and throttling.

use std::time::Duration;

use nunatak_storage::{
    AllowedHosts, Environment, Exclusive, GuardedHttp, LocalFolders, Location, Storage,
};

use super::*;

/// Starts the next server once the last one has gone, without waiting for its leases to run out.
fn take_over(site: &Arc<Site>) -> Server {
    site.execute("UPDATE jobs SET due_ms = due_ms - 60000");
    serve(site, &[])
}

#[test]
fn a_job_that_keeps_crashing_fails_and_takes_no_other_with_it() {
    let s3 = FakeS3::start();
    let site = Site::new();
    let mut server = serve(&site, &[]);
    let cloud = s3.create_catalog(&server, "cloud");
    create_used_table(&cloud, "slow_a");
    create_used_table(&cloud, "slow_b");
    s3.inject(Fault::Hold, "slow");
    let jobs = ["slow_a", "slow_b"].map(|name| start(&server, "cloud", name, "expire-snapshots"));

    for _ in 0..3 {
        eventually("both are running", || running(&server, "housekeeping") == 2);
        assert!(server.process.terminate().success());
        server = take_over(&site);
    }
    for crashes in 0..2 {
        eventually("both are running", || running(&server, "housekeeping") == 2);
        assert_eq!(count_jobs(&site, &format!("crashes = {crashes}")), 2);
        drop(server);
        server = take_over(&site);
    }
    eventually("one is running", || running(&server, "housekeeping") > 0);
    assert_eq!(count_jobs(&site, "crashes = 2"), 1, "they now run apart");
    drop(server);
    s3.heal();

    let server = take_over(&site);
    let mut ended = jobs.map(|job| await_end(&server, &job));
    ended.sort_by_key(|job| job["state"].to_string());
    assert_eq!(each(&json!(ended), "state"), json!(["failed", "finished"]));
    assert!(text(&ended[0]["error"]).contains("lack of memory"));
}

#[test]
fn every_kind_of_job_ends_after_three_crashes_and_a_purge_frees_its_folder() {
    let site = Site::new();
    let server = serve(&site, &[("NUNATAK_JOBS", "policy")]);
    server.hold_drops_for("0");
    server.create_jdbc_catalog();
    server.at("old").create_namespace(&["ns"]);
    crate::dropping::table_at(&server, "doomed", json!({}));
    server
        .delete("namespaces/ns/tables/doomed?purgeRequested=true")
        .expect(204);
    let grants = "m/catalogs/old/catalog-roles/catalog_admin/grants";
    server
        .put(grants, grant("", "CATALOG_MANAGE_CONTENT"))
        .expect(201);
    server
        .post("m/catalogs/default/imports", json!({"from": "old"}))
        .expect(202);
    create_used_table(&server, "t");
    enable(&server, "snapshot-expiry");
    eventually("the policy has started its job", || {
        count_jobs(&site, "TRUE") == 3
    });
    let recovery = server
        .post("m/catalogs/default/recoveries", json!({"dryRun": true}))
        .expect(202);
    let recovery = format!("m/catalogs/default/recoveries/{}", text(&recovery["id"]));
    await_end(&server, &recovery);
    drop(server);
    site.execute(
        r#"UPDATE recoveries SET recovery = REPLACE(recovery, '"finished"', '"running"');
           INSERT INTO jobs (id, task, due_ms, attempt)
           SELECT id, '{"kind":"recover"}', 0, 0 FROM recoveries WHERE TRUE ON CONFLICT DO NOTHING;
           UPDATE jobs SET attempt = 3, open_attempt = 3, crashes = 2"#,
    );

    let server = take_over(&site);
    eventually("all have ended", || count_jobs(&site, "TRUE") == 0);
    let imports = server.get("m/catalogs/default/imports").ok();
    for job in [
        &jobs_in(&server, "default")[0],
        &imports["imports"][0],
        &server.get(&recovery).ok(),
    ] {
        assert_eq!(job["state"], "failed");
        assert!(text(&job["error"]).contains("lack of memory"), "{job}");
    }
    let far_ahead = nunatak_catalog::now_ms() + 23 * 3_600_000;
    assert_eq!(
        site.execute(&format!(
            "DELETE FROM policy_runs WHERE started_ms > {far_ahead}"
        )),
        1
    );

    let audit = server.get("m/audit?catalog=default").ok().to_string();
    assert!(
        audit.contains("call-off-purge") && audit.contains("Files may be left in"),
        "{audit}"
    );
    assert_eq!(files_below(&site.warehouse().join("doomed")).len(), 2);
    server.create_table("successor", json!({"location": site.location("doomed")}));
}

#[test]
fn jobs_outlast_an_outage_of_the_database_and_delete_nothing_during_it() {
    let s3 = FakeS3::start();
    let site = Site::new();
    let server = serve(&site, &[("NUNATAK_JOBS", "none")]);
    let cloud = s3.create_catalog(&server, "cloud");
    create_used_table(&cloud, "slow_kept");
    cloud.create_table("slow_doomed", json!({}));
    cloud
        .delete("namespaces/ns/tables/slow_doomed?purgeRequested=true")
        .expect(204);
    let job = start(&server, "cloud", "slow_kept", "expire-snapshots");
    s3.inject(Fault::Hold, "slow");
    let worker = serve(&site, &[]);
    eventually("both are running", || {
        running(&worker, "purge") + running(&worker, "housekeeping") == 2
    });
    let files = s3.state().objects.len();

    // Every statement on these tables now fails, and the leases have run out.
    let tables = ["jobs", "maintenance", "tabulars", "catalogs"];
    site.execute(
        &tables
            .map(|name| format!("ALTER TABLE {name} RENAME TO away_{name};"))
            .concat(),
    );
    site.execute("UPDATE away_jobs SET due_ms = 0");
    s3.heal();
    eventually("the worker has tried many times", || {
        worker
            .process
            .output()
            .matches("database is not available")
            .count()
            > 25
    });
    assert_eq!(s3.state().objects.len(), files);
    site.execute(
        &tables
            .map(|name| format!("ALTER TABLE away_{name} RENAME TO {name};"))
            .concat(),
    );

    assert_eq!(await_end(&server, &job)["state"], "finished");
    eventually("both have ended", || {
        worker.metric("nunatak_jobs_total") == 2 && count_jobs(&site, "TRUE") == 0
    });
    assert!(!has_files_of(&s3, "doomed"));
    assert_eq!(failed_attempts(&worker), 0);
    assert_eq!(
        worker.metric("nunatak_custody_checks_total"),
        2,
        "neither began again"
    );
}

#[test]
fn a_worker_that_has_lost_its_job_stores_nothing_more() {
    let s3 = FakeS3::start();
    let site = Site::new();
    let server = serve(&site, &[]);
    create_used_table(&s3.create_catalog(&server, "cloud"), "slow");
    s3.inject(Fault::Hold, "slow");
    let recoveries = "m/catalogs/cloud/recoveries";
    let recovery = server.post(recoveries, json!({"dryRun": true})).expect(202);
    eventually("it is running", || running(&server, "recovery") == 1);

    // This is what another worker leaves when it has taken the job and ended it.
    site.execute(r#"UPDATE recoveries SET recovery = REPLACE(recovery, '"running"', '"failed"'); DELETE FROM jobs"#);
    s3.heal();
    eventually("the attempt has ended", || {
        server.metric("nunatak_jobs_total") == 1
    });
    let stored = server
        .get(&format!("{recoveries}/{}", text(&recovery["id"])))
        .ok();
    assert_eq!(stored["state"], "failed");
}

#[test]
fn a_job_waits_out_throttling_and_a_request_is_told_of_it() {
    race(2, |index| {
        let s3 = FakeS3::start();
        let server = serve(&Site::new(), &[]);
        let cloud = s3.create_catalog(&server, "cloud");
        create_used_table(&cloud, "t");
        s3.inject(Fault::Throttle([503, 429][index]), "");
        let job = start(&server, "cloud", "t", "expire-snapshots");
        // The job's call is throttled for as long as all these requests take to give up.
        for key in ["a", "b", "c"] {
            cloud
                .commit("t", set_property(key, "v"))
                .refused(503, "the store is throttling requests");
        }
        assert_eq!(server.get(&job).ok()["state"], "running");
        s3.heal();
        assert_eq!(await_end(&server, &job)["state"], "finished");
        assert_eq!(failed_attempts(&server), 0);
    });
}

#[test]
fn a_bulk_delete_repeats_only_the_keys_that_were_throttled() {
    let s3 = FakeS3::start();
    let server = serve(&Site::new(), &[]);
    let cloud = s3.create_catalog(&server, "cloud");
    cloud.create_table("t", json!({"location": "s3://bucket/cloud/SlowDown"}));
    for number in 0..49 {
        s3.state()
            .objects
            .insert(format!("cloud/SlowDown/data/{number}.parquet"), Vec::new());
    }
    s3.inject(Fault::DeleteOnly(10), "?delete");
    cloud
        .delete("namespaces/ns/tables/t?purgeRequested=true")
        .expect(204);
    eventually("the purge has ended", || {
        server.metric("nunatak_jobs_total") == 1
    });
    assert!(s3.state().objects.is_empty());
    // The last request deletes the purge's marker.
    assert_eq!(s3.state().hits, 6);
}

#[tokio::test]
async fn an_exclusive_write_that_is_repeated_knows_its_own_file() {
    let s3 = FakeS3::start();
    let http = GuardedHttp::new(AllowedHosts::parse(&["127.0.0.1".to_owned()]).unwrap());
    let environment = Environment {
        local_folders: LocalFolders::new(&[], &[]).unwrap(),
        http: http.waiting_out_throttling(Duration::from_mins(2)),
        credential_lifetime: Duration::from_hours(1),
    };
    let mut settings = s3.settings();
    let keys = serde_json::from_value(settings["credentials"].take()).unwrap();
    let kind = serde_json::from_value(settings).unwrap();
    let bucket = Location::parse("s3://bucket").unwrap();
    let file = bucket.join("v1.json").unwrap();
    let storage = Storage::open(&kind, vec![bucket], &keys, &environment).unwrap();

    for (content, outcome) in [("ours", Exclusive::Created), ("theirs", Exclusive::Taken)] {
        s3.inject(Fault::ThrottleAfterwards, "PUT");
        let heal = async {
            while s3.state().hits < 3 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            assert!(storage.silent_for() > Duration::ZERO);
            s3.heal();
        };
        let (written, ()) = tokio::join!(storage.create_exclusively(&file, content.into()), heal);
        assert_eq!(written.unwrap(), outcome);
        assert_eq!(storage.silent_for(), Duration::ZERO);
    }
    assert_eq!(s3.state().objects["v1.json"], b"ours");
}
