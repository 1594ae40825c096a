//! Runs a batch's jobs in a child process, so that a job which ends that process costs only itself.
//!
//! One child runs all the jobs on its threads, since they share the binaries that they load. If it
//! dies, each job that was running is tried again in a child of its own, and the rest in another.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Write};
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::signals::in_child;

/// What is said of a job, by its number.
#[derive(Serialize, Deserialize)]
pub enum JobNews<R> {
    Started(usize),
    Finished(usize, R),
    /// The process is about to end because of this job, so the others are not suspected.
    Fatal(usize, R),
}

/// Has `run` run the jobs `0..count`, some at a time, and returns their results. `lost` makes the
/// result of a job from the reason that its process ended.
pub fn run_isolated<R: Serialize + DeserializeOwned + Send>(
    count: usize,
    run: impl Fn(&[usize], &(dyn Fn(JobNews<R>) + Sync)),
    mut lost: impl FnMut(String) -> R,
) -> io::Result<Vec<R>> {
    let mut results = Vec::from_iter((0..count).map(|_| None));
    let mut groups = vec![Vec::from_iter(0..count)];
    while let Some(mut group) = groups.pop() {
        let (size, mut running) = (group.len(), BTreeSet::new());
        let mut is_explained = false;
        let reason = relay(
            |tell| run(&group, tell),
            |news| {
                is_explained |= matches!(news, JobNews::Fatal(..));
                match news {
                    JobNews::Started(job) => _ = running.insert(job),
                    JobNews::Finished(job, result) | JobNews::Fatal(job, result) => {
                        running.remove(&job);
                        results[job] = Some(result);
                    }
                }
            },
        )?;
        running.retain(|_| !is_explained);
        group.retain(|&job| results[job].is_none());
        // With one job, or with none begun, there is nothing more to learn from another try.
        if size == 1 || (running.is_empty() && group.len() == size) {
            group.iter().for_each(|&job| results[job] = Some(lost(reason.clone())));
            continue;
        }
        group.retain(|job| !running.contains(job));
        groups.extend((!group.is_empty()).then_some(group));
        groups.extend(running.into_iter().map(|job| vec![job]));
    }
    Ok(results.into_iter().map(|result| result.expect("each job has been tried")).collect())
}

/// Runs `work` in a child, and passes what it tells to `hear`. Returns why the child ended.
fn relay<R: Serialize + DeserializeOwned + Send>(
    work: impl FnOnce(&(dyn Fn(JobNews<R>) + Sync)),
    hear: impl FnMut(JobNews<R>) + Send,
) -> io::Result<String> {
    // A library that starts threads as it loads, as Go's runtime does, would lose them in a child.
    if std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1) {
        let hear = Mutex::new(hear);
        work(&|news| hear.lock().unwrap_or_else(PoisonError::into_inner)(news));
        return Ok(String::new());
    }
    in_child(
        |pipe| {
            let pipe = Mutex::new(pipe);
            work(&|news| {
                let line = serde_json::to_string(&news).expect("news is plain data") + "\n";
                // If the parent has gone, this process is about to be killed.
                let _ =
                    pipe.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes());
            });
        },
        |pipe| {
            // The last line is cut short if the child died while it was writing.
            let lines = io::BufReader::new(pipe).lines().map_while(Result::ok);
            lines.filter_map(|line| serde_json::from_str(&line).ok()).for_each(hear);
        },
    )
}
