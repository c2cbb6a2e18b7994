//! Asks questions on a thread of its own, since a name service or a filesystem can hang.

use std::{
    collections::hash_map::Entry,
    hash::Hash,
    sync::mpsc::{self, Receiver, Sender},
    time::{Duration, Instant},
};

use foldhash::HashMap;

/// Past this many answers, they are all asked for afresh.
const MAX_KEPT: usize = 100_000;

pub struct Lookups<Q, A> {
    look_up: fn(&Q) -> Option<A>,
    /// `None` until the answer comes, and if there is none.
    answers: HashMap<Q, Option<A>>,
    unanswered: usize,
    /// It starts late, so that it has no privileges that tracer has given up by then.
    thread: Option<Thread<Q, A>>,
}

struct Thread<Q, A> {
    questions: Sender<Q>,
    answers: Receiver<(Q, Option<A>)>,
}

impl<Q: Send + 'static, A: Send + 'static> Thread<Q, A> {
    fn start(look_up: fn(&Q) -> Option<A>) -> Self {
        let ((questions, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            for question in asked {
                let found = look_up(&question);
                let _ = answer.send((question, found));
            }
        };
        // Without the thread the channels close, and nothing is answered.
        drop(std::thread::Builder::new().name("lookups".into()).spawn(work));
        Self { questions, answers }
    }
}

impl<Q: Clone + Eq + Hash + Send + 'static, A: Send + 'static> Lookups<Q, A> {
    pub fn new(look_up: fn(&Q) -> Option<A>) -> Self {
        Self { look_up, answers: HashMap::default(), unanswered: 0, thread: None }
    }

    /// Waits at most `timeout` for the answers.
    pub fn ask(&mut self, questions: impl Iterator<Item = Q>, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        if self.answers.len() > MAX_KEPT {
            self.answers.clear();
        }
        for question in questions {
            if let Entry::Vacant(place) = self.answers.entry(question.clone()) {
                place.insert(None);
                let thread = self.thread.get_or_insert_with(|| Thread::start(self.look_up));
                self.unanswered += usize::from(thread.questions.send(question).is_ok());
            }
        }
        while let Some(thread) = self.thread.as_ref().filter(|_| self.unanswered != 0)
            && let Ok((question, answer)) =
                thread.answers.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.answers.insert(question, answer);
            self.unanswered -= 1;
        }
    }

    pub fn answer(&self, question: &Q) -> Option<&A> {
        self.answers.get(question)?.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn a_service_that_hangs_holds_nothing_up_and_its_late_answer_is_used() {
        static SERVICE: Mutex<&str> = Mutex::new("late");
        let (mut lookups, hang) =
            (Lookups::new(|_| Some(*SERVICE.lock().unwrap())), SERVICE.lock());
        lookups.ask([7].into_iter(), Duration::from_millis(1));
        assert_eq!(lookups.answer(&7), None);
        drop(hang);
        lookups.ask([7].into_iter(), Duration::from_secs(60));
        assert_eq!(lookups.answer(&7), Some(&"late"));
    }
}
