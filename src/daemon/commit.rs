//! Each target's disk work, in order and apart from the other targets'.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::print::Printer;
use super::report::{Report, Reports};
use super::validate::{Validation, Validator, Verdict};
use crate::background::{self, blocking};
use crate::config::{self, Delivery};
use crate::engine::{CommitError, Event, StageRequest, TargetId};
use crate::os::files::{self, CommitPart, Published, Staged, Stamps};

pub enum CommitOrder {
    /// `left` has the files of each request, as the last commit left them.
    Stage {
        requests: Vec<StageRequest>,
        left: Vec<Stamps>,
        printer: Printer,
        validator: Option<Validator>,
    },
    Publish,
    Discard,
    ClearOwed(Vec<Arc<config::Template>>),
}

pub struct Commits {
    /// The orders are boxed, as each channel makes room for dozens.
    workers: HashMap<TargetId, (UnboundedSender<Box<CommitOrder>>, JoinHandle<()>)>,
    reports: Reports,
}

/// A commit between its two halves.
struct PendingCommit {
    requests: Vec<StageRequest>,
    printer: Printer,
    /// Unset if the output is only shown, or has no file.
    staged: Option<Staged>,
    /// Set if the validators are to judge the files in place.
    trial: Option<Validation>,
    owed: Vec<bool>,
}

impl Commits {
    pub fn new(reports: Reports) -> Self {
        Self { workers: HashMap::new(), reports }
    }

    pub fn order(&mut self, target: TargetId, order: CommitOrder) {
        let order = Box::new(order);
        let order = match self.workers.get(&target) {
            Some((orders, _)) => match orders.send(order) {
                Ok(()) => return,
                Err(unsent) => unsent.0,
            },
            None => order,
        };
        if self.workers.len() == self.workers.capacity() {
            self.drop_idle_workers();
        }
        let (orders, received) = mpsc::unbounded_channel();
        let _ = orders.send(order);
        self.workers.insert(target, (orders, background::spawn(work(target, received, self.reports.clone()))));
    }

    pub fn drop_idle_workers(&mut self) {
        self.workers.retain(|_, (orders, _)| !orders.is_closed());
    }

    /// Waits for the orders that were given, so that a command which has run is not left marked as owed.
    pub async fn close(&mut self) {
        let workers: Vec<_> = self.workers.drain().map(|(_, (_, worker))| worker).collect();
        for worker in workers {
            let _ = worker.await;
        }
    }
}

/// Ends when it has nothing left to do, so that an idle or removed target costs nothing.
async fn work(target: TargetId, mut orders: UnboundedReceiver<Box<CommitOrder>>, reports: Reports) {
    let mut pending = None;
    while let Some(order) = orders.recv().await {
        match *order {
            CommitOrder::Stage { requests, left, printer, validator } => {
                // The engine gives no order while it waits for this one's answer, so this is becalm ending.
                let result = tokio::select! {
                    result = stage(requests, left, printer, validator) => result,
                    _ = orders.recv() => return,
                };
                reports.event(Event::Staged(target, result.map(|staged| pending = Some(staged))));
            }
            CommitOrder::Publish => {
                let Some(pending) = pending.take() else { continue };
                reports.event(Event::Published(target, publish(pending, &reports).await));
            }
            CommitOrder::Discard => {
                let discarded = pending.take();
                let _ = blocking(move || drop(discarded)).await;
            }
            CommitOrder::ClearOwed(templates) => {
                let _ = blocking(move || templates.iter().for_each(|template| files::clear_owed(template))).await;
            }
        }
        if pending.is_none() && orders.is_empty() {
            return;
        }
    }
}

async fn stage(
    requests: Vec<StageRequest>,
    left: Vec<Stamps>,
    printer: Printer,
    validator: Option<Validator>,
) -> Result<PendingCommit, CommitError> {
    if printer.delivery != Delivery::Write {
        return Ok(PendingCommit { owed: vec![false; requests.len()], requests, printer, staged: None, trial: None });
    }
    let has_files = |it: &StageRequest| it.spec.destination.is_some() || !it.made.output.side_files.is_empty();
    if validator.is_none() && !requests.iter().any(has_files) {
        let owed = requests.iter().map(|it| it.spec.command.is_some()).collect();
        return Ok(PendingCommit { owed, requests, printer, staged: None, trial: None });
    }
    let part = |(request, left): (&StageRequest, Stamps)| CommitPart {
        template: Arc::clone(&request.spec),
        output: request.made.output.clone(),
        left,
        removable: request.removable.clone(),
    };
    let parts: Vec<_> = requests.iter().zip(left).map(part).collect();
    let (staged, owed) = on_disk(move || {
        let staged = files::stage(&parts)?;
        let is_owed = |(index, CommitPart { template, .. }): (usize, &CommitPart)| {
            staged.changed(index)
                || template.command.is_some() && (template.destination.is_none() || files::is_owed(template))
        };
        let owed = parts.iter().enumerate().map(is_owed).collect();
        Ok((staged, owed))
    })
    .await?;
    let mut trial = None;
    if let Some(validator) = validator {
        let validation = Validation::new(validator, &requests, &staged).await?;
        if let Verdict::NeedsTrial = validation.judge_staged().await? {
            trial = Some(validation);
        }
    }
    Ok(PendingCommit { requests, printer, staged: Some(staged), trial, owed })
}

async fn publish(commit: PendingCommit, reports: &Reports) -> Result<Vec<bool>, CommitError> {
    let PendingCommit { requests, printer, staged, trial, owed } = commit;
    if let Some(staged) = staged {
        let published = put_in_place(staged, trial).await?;
        let stamps = requests.iter().enumerate().map(|(index, request)| (request.template, published.stamps(index)));
        reports.send(Report::Stamped(stamps.collect()));
    }
    if !printer.is_silent(&requests) {
        blocking(move || printer.print(&requests)).await.flatten().map_err(CommitError::Disk)?;
    }
    Ok(owed)
}

async fn put_in_place(staged: Staged, trial: Option<Validation>) -> Result<Published, CommitError> {
    let Some(trial) = trial else { return on_disk(move || staged.publish()).await };
    let placed = on_disk(move || staged.try_in_place()).await?;
    match trial.judge_in_place().await {
        Ok(()) => on_disk(move || placed.finish()).await,
        Err(rejection) => {
            let _ = blocking(move || drop(placed)).await;
            Err(rejection)
        }
    }
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, files::Error> + Send + 'static,
) -> Result<T, CommitError> {
    blocking(move || work().map_err(|error| error.to_string())).await.flatten().map_err(CommitError::Disk)
}
