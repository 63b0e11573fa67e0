//! Each target's disk work, in order and apart from the other targets'.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::print::Printer;
use super::report::{Report, Reports, blocking};
use super::validate::Validator;
use crate::config::{self, Delivery};
use crate::engine::{CommitError, Event, StageRequest, TargetId};
use crate::os::files::{self, Staged};

pub enum CommitOrder {
    Stage { requests: Vec<StageRequest>, printer: Printer, validator: Option<Validator> },
    Publish,
    Discard,
    ClearOwed(Vec<Arc<config::Template>>),
}

pub struct Commits {
    workers: HashMap<TargetId, (UnboundedSender<CommitOrder>, JoinHandle<()>)>,
    reports: Reports,
}

/// A commit between its two halves.
struct PendingCommit {
    requests: Vec<StageRequest>,
    printer: Printer,
    /// Unset where output is only shown.
    staged: Option<Staged>,
    owed: Vec<bool>,
}

impl Commits {
    pub fn new(reports: Reports) -> Self {
        Self { workers: HashMap::new(), reports }
    }

    pub fn order(&mut self, target: TargetId, order: CommitOrder) {
        let (orders, _) = self.workers.entry(target).or_insert_with(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            (sender, tokio::spawn(work(target, receiver, self.reports.clone())))
        });
        let _ = orders.send(order);
    }

    /// Waits for the orders that were given, so that a command which has run is not left marked as owed.
    pub async fn close(&mut self) {
        let workers: Vec<_> = self.workers.drain().map(|(_, (_, worker))| worker).collect();
        for worker in workers {
            let _ = worker.await;
        }
    }
}

async fn work(target: TargetId, mut orders: UnboundedReceiver<CommitOrder>, reports: Reports) {
    let mut pending = None;
    while let Some(order) = orders.recv().await {
        match order {
            CommitOrder::Stage { requests, printer, validator } => {
                // The engine gives no order while it waits for this one's answer, so this is becalm ending.
                let result = tokio::select! {
                    result = stage(requests, printer, validator) => result,
                    _ = orders.recv() => return,
                };
                reports.event(Event::Staged(target, result.map(|staged| pending = Some(staged))));
            }
            CommitOrder::Publish => {
                let Some(pending) = pending.take() else { continue };
                let stamped = reports.clone();
                let result = blocking(move || publish(pending, &stamped)).await.flatten();
                reports.event(Event::Published(target, result.map_err(CommitError::Disk)));
            }
            CommitOrder::Discard => {
                let discarded = pending.take();
                let _ = blocking(move || drop(discarded)).await;
            }
            CommitOrder::ClearOwed(templates) => {
                let _ = blocking(move || templates.iter().for_each(|template| files::clear_owed(template))).await;
            }
        }
    }
}

async fn stage(
    requests: Vec<StageRequest>,
    printer: Printer,
    validator: Option<Validator>,
) -> Result<PendingCommit, CommitError> {
    if printer.delivery != Delivery::Write {
        return Ok(PendingCommit { owed: vec![false; requests.len()], requests, printer, staged: None });
    }
    let outputs: Vec<_> = requests.iter().map(|request| (Arc::clone(&request.spec), request.output.clone())).collect();
    let staging = blocking(move || {
        let staged = files::stage(&outputs).map_err(|error| error.to_string())?;
        let is_owed = |(index, (spec, _)): (usize, &(Arc<config::Template>, _))| {
            staged.changed(index) || spec.command.is_some() && (spec.destination.is_none() || files::is_owed(spec))
        };
        let owed = outputs.iter().enumerate().map(is_owed).collect();
        Ok((staged, owed))
    });
    let (staged, owed) = staging.await.flatten().map_err(CommitError::Disk)?;
    if let Some(validator) = validator {
        validator.check(&requests, &staged).await?;
    }
    Ok(PendingCommit { requests, printer, staged: Some(staged), owed })
}

fn publish(
    PendingCommit { requests, printer, staged, owed }: PendingCommit,
    reports: &Reports,
) -> Result<Vec<bool>, String> {
    if let Some(staged) = staged {
        let published = staged.publish().map_err(|error| error.to_string())?;
        let stamps = requests.iter().enumerate().map(|(index, request)| (request.template, published.stamps(index)));
        reports.send(Report::Stamped(stamps.collect()));
    }
    printer.print(&requests)?;
    Ok(owed)
}
