//! Keeps the cost of a trial's slow housekeeping out of its load loop.

use futures_util::{StreamExt, stream::FuturesUnordered};

/// Runs `future` with a waker of its own, so that it is polled only when something has woken it.
///
/// A trial is one task, which wakes for every request. Each branch of a `select!` around the load would otherwise check its
/// timers and channels each time.
pub async fn when_woken<F: Future>(future: F) -> F::Output {
    FuturesUnordered::from_iter([future]).select_next_some().await
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::poll_fn, pin::pin, task::Poll};

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_future_is_polled_again_only_after_its_own_waker_was_used() {
        let polls = Cell::new(0);
        let waker = Cell::new(None);
        let mut waiting = pin!(when_woken(poll_fn(|context| {
            polls.update(|polls| polls + 1);
            waker.set(Some(context.waker().clone()));
            if polls.get() == 2 { Poll::Ready(()) } else { Poll::Pending }
        })));
        assert!((0..5).all(|_| waiting.as_mut().now_or_never().is_none()));
        assert_eq!(polls.get(), 1);
        waker.take().unwrap().wake();
        assert_eq!(waiting.now_or_never(), Some(()));
    }
}
