//! Controllers that planebench builds from a commit, or from the working tree.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::support::{Bench, assert_mentions, expect_exit, in_repository, script};

const SCENARIO: &str = "
name: built
controllers: { op: { build: [sh, build.sh, $(BINARY)], manifests: [../account.yaml] } }
phases: [{ name: p, workloads: [idle: { duration: 1s }] }]
";

/// A repository whose build writes into its own folder, and notes in `elsewhere` which source it saw.
struct Project {
    repository: Bench,
    elsewhere: Bench,
}

fn account(name: &str) -> String {
    format!("{{ apiVersion: v1, kind: ServiceAccount, metadata: {{ name: {name}, namespace: ops }} }}")
}

impl Project {
    /// The scenario is not in the first commit, as on the pull request that adds it.
    fn new() -> Self {
        let project = Self { repository: Bench::new(), elsewhere: Bench::new() };
        let log = project.elsewhere.write("built", "").path("built");
        let build = format!("set -e; touch litter; echo $(cat src/*) >> {}; cp /bin/sh \"$1\"", log.display());
        project
            .repository
            .write("build.sh", build)
            .write("src/a", "old")
            .write("src/b", " gone")
            .write("account.yaml", account("old"))
            .commit();
        project.repository.write("bench/s.yaml", SCENARIO);
        project
    }

    #[track_caller]
    fn planebench(&self, code: i32, arguments: &str) -> String {
        expect_exit(code, self.repository.command(arguments).env("PLANEBENCH_CACHE", self.elsewhere.path("cache")))
    }

    /// Runs as far as the builds, and then fails for want of a cluster. Returns what the builds saw.
    fn build(&self, variants: &str) -> String {
        let printed =
            self.planebench(2, &format!("run bench/s.yaml {variants} --kubeconfig absent --allow controllers --yes"));
        assert_mentions(&printed, &["absent"]);
        let built = fs::read_to_string(self.elsewhere.path("built")).unwrap();
        self.elsewhere.write("built", "");
        built
    }
}

#[test]
fn each_source_is_built_once_and_the_users_repository_is_left_as_it_was() {
    let project = Project::new();
    let repository = &project.repository;
    repository.write("src/a", "staged").git("add src/a");
    repository.write("src/c", " untracked");
    fs::remove_file(repository.path("src/b")).unwrap();
    let state = || {
        let files = walkdir::WalkDir::new(repository.path("")).sort_by_file_name().into_iter().flatten();
        files.map(|file| (file.path().to_owned(), fs::read(file.path()).ok())).collect::<Vec<_>>()
    };
    let before = state();
    let variants = "--variant base:op.ref=main --variant pr";
    assert_eq!(project.build(variants), "old gone\nstaged untracked\n");
    assert_eq!(project.build(variants), "");
    assert_eq!(state(), before);

    repository.write("results/old/run.json", "{}").write("results/old/summary.csv", "");
    assert_eq!(project.build(variants), "", "results are no part of the source");
    repository.write("src/c", " edited");
    assert_eq!(project.build("--variant base:ref=HEAD --variant pr"), "staged edited\n");

    let rebuilds = || !project.build("--variant pr").is_empty();
    repository.write("nested/lib", "one").git("-C nested init --quiet");
    assert!(rebuilds() && !rebuilds());
    repository.write("nested/lib", "two");
    assert!(rebuilds(), "a file of a nested repository is part of the source");
    fs::set_permissions(repository.path("src/c"), fs::Permissions::from_mode(0o755)).unwrap();
    assert!(rebuilds(), "so is a file's mode");
}

#[test]
fn a_working_tree_that_is_edited_while_the_base_is_built_is_refused() {
    let project = Project::new();
    let edited = project.repository.write("src/a", "first").path("src/a");
    let scenario = SCENARIO.replace(
        "[sh, build.sh, $(BINARY)]",
        &format!("[sh, -c, 'echo second > {}; cp /bin/sh $BINARY']", edited.display()),
    );
    project.repository.write("bench/s.yaml", scenario);
    let printed = project.planebench(2, "run bench/s.yaml --variant base:ref=HEAD --variant pr");
    assert_mentions(&printed, &["cannot build op from the working tree", "has changed since the run began"]);
}

#[test]
fn a_variant_has_its_own_commits_manifests() {
    let project = Project::new();
    let first = project.repository.git("rev-parse --short=12 HEAD");
    project.repository.write("account.yaml", account("new")).commit();
    let check = "check bench/s.yaml --variant base:op.ref=HEAD~1 --variant pr";
    assert_mentions(
        &project.planebench(0, check),
        &[&format!("built from HEAD~1 ({first}) as ops/old"), "the working tree", "as ops/new"],
    );
    assert_eq!(fs::read_to_string(project.elsewhere.path("built")).unwrap(), "", "check builds nothing");

    project
        .repository
        .write("rendered.yaml", account("rendered"))
        .write("bench/s.yaml", SCENARIO.replace("account.yaml", "rendered.yaml"));
    assert_mentions(&project.planebench(0, check), &["HEAD~1 has no ../rendered.yaml, so the working tree's is used"]);
}

#[test]
fn a_build_that_fails_and_a_ref_that_cannot_apply_are_bad_input() {
    let project = Project::new();
    for (build, says) in
        [("echo undefined: Widget; exit 3", "undefined: Widget"), ("true", "left no program at $(BINARY)")]
    {
        project.repository.write("build.sh", build);
        assert_mentions(
            &project.planebench(2, "run bench/s.yaml --out out"),
            &["cannot build op from the working tree", says],
        );
        assert!(!project.repository.path("out").exists());
    }
    for (variant, says) in [
        ("a:op.ref=nowhere", "has no commit `nowhere`"),
        ("a:op.ref=--all", "has no commit"),
        ("a:op=/bin/sh --variant a:op.ref=main", "needs op to have a `build`"),
    ] {
        assert_mentions(&project.planebench(2, &format!("check bench/s.yaml --variant {variant}")), &[says]);
    }
}

#[test]
fn check_accepts_a_binary_that_is_still_to_be_built_and_run_does_not() {
    let bench = Bench::new();
    bench.write(
        "s.yaml",
        "name: s\ncontrollers: { op: { binary: bin/op } }\nphases: [{ name: p, workloads: [idle: { duration: 1s }] }]",
    );
    assert_mentions(&expect_exit(0, &mut bench.command("check s.yaml")), &["bin/op, which is still to be built"]);
    assert_mentions(&bench.run(2, "s.yaml"), &["s.yaml:2", "bin/op does not exist"]);
}

#[test]
fn the_action_gates_a_pull_request_against_its_base_even_in_a_shallow_clone() {
    let project = Project::new();
    let origin = &project.repository;
    let stale = origin.commit();
    origin.git("switch --quiet --create pr");
    origin.write("src/a", "pr").commit();
    origin.git("switch --quiet main");
    let base = origin.write("src/b", "moved on").commit();
    origin.git("switch --quiet --create merge");
    origin.git("merge --quiet --no-ff --message=merge pr");
    let runner = Bench::new();
    runner.git(&format!("clone --quiet --depth=1 file://{} .", origin.path("").display()));

    // It plans as planebench does, and in place of a run it prints the arguments and the plan.
    let real = env!("CARGO_BIN_EXE_planebench");
    script(
        &project.elsewhere.path("planebench"),
        &format!("[ $1 = check ] && exec {real} \"$@\"\necho \"$@\"; exit 1"),
    );
    let action = |arguments: &str, pull_request_base: &str| {
        let mut action = Command::new(in_repository("ci/action"));
        action.current_dir(runner.path("")).env("PLANEBENCH", project.elsewhere.path("planebench"));
        action.envs([
            ("SCENARIO", "bench/s.yaml"),
            ("RESULTS", "out"),
            ("ARGUMENTS", arguments),
            ("BASE", pull_request_base),
        ]);
        expect_exit(1, action.env("GITHUB_SHA", origin.git("rev-parse HEAD")))
    };
    assert_mentions(
        &action("--budget=5m", &stale),
        &[&format!("--budget=5m --gate --variant=base:ref={base} --variant=pr")],
    );
    assert_eq!(action("--variant=mine", &stale), "run bench/s.yaml --out out --variant=mine\n");
    assert_eq!(action("", ""), "run bench/s.yaml --out out\n");
    let build = format!("run bench/s.yaml --variant base:ref={base} --kubeconfig absent --allow controllers --yes");
    expect_exit(2, runner.command(&build).env("PLANEBENCH_CACHE", project.elsewhere.path("cache")));
    assert_eq!(fs::read_to_string(project.elsewhere.path("built")).unwrap(), "oldmoved on\n");
}
