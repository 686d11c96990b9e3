//! Pages of a list that are sized by their bytes.
//!
//! kube's watcher asks for a fixed number of objects, and holds each page several times over. But the
//! metadata of one object takes from 300 bytes to 256 KB, since `kubectl apply` copies the data into
//! an annotation. And small pages are slow: for each, the server counts all that remains.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::{Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use tower::BoxError;

use crate::cluster::Cluster;

/// The size that a page should have.
const TARGET_PAGE_BYTES: usize = 512 * 1024;
/// A page that runs past this is dropped, and asked for again with fewer objects.
const MAX_PAGE_BYTES: usize = 3 * TARGET_PAGE_BYTES;
/// The first page is small, because the server loads a whole page even if we then drop it.
const FIRST_LIMIT: usize = 100;

/// Sets the `limit` of each page from the size of the page before it.
pub struct Pager {
    max_limit: usize,
    next_limit: AtomicUsize,
}

impl Pager {
    pub fn new(max_limit: usize) -> Pager {
        Pager { max_limit, next_limit: max_limit.min(FIRST_LIMIT).into() }
    }

    /// Sends a list request that has no `limit` yet.
    pub async fn fetch(&self, cluster: &Cluster, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (original, _) = request.into_parts();
        loop {
            let limit = self.next_limit.load(Relaxed);
            let mut request = Request::from_parts(original.clone(), Body::empty());
            *request.uri_mut() = format!("{}&limit={limit}", original.uri).parse()?;
            let (head, body) = cluster.send_raw(request).await?.into_parts();

            // One object is taken whatever its size. So is the list of a server that ignores limits.
            let max_bytes = if limit == 1 { usize::MAX } else { MAX_PAGE_BYTES };
            let page = match Limited::new(body, max_bytes).collect().await {
                Ok(page) => page.to_bytes(),
                Err(error) if error.is::<LengthLimitError>() => {
                    self.next_limit.store(limit.div_ceil(8), Relaxed);
                    continue;
                }
                Err(error) => return Err(error),
            };
            if head.status.is_success() {
                let objects_that_fit = limit * TARGET_PAGE_BYTES / page.len().max(1);
                self.next_limit.store(objects_that_fit.clamp(1, self.max_limit), Relaxed);
            }
            return Ok(Response::from_parts(head, page.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        sync::{Arc, Mutex},
    };

    use super::*;
    use crate::cluster::Clock;

    /// The bytes of each page that is handed on, and how many requests they took. An object is as many
    /// bytes as its size.
    async fn list(sizes: Vec<usize>) -> (Vec<usize>, usize) {
        let (total, requests) = (sizes.iter().sum::<usize>(), Arc::new(Mutex::new(0)));
        let counted = requests.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            *counted.lock().unwrap() += 1;
            let (from, limit) = request.uri().query().unwrap().split_once("&limit=").unwrap();
            let page = &sizes[from.parse::<usize>().unwrap()..];
            let page = &page[..page.len().min(limit.parse().unwrap())];
            let reply = Response::builder().header("objects", page.len());
            std::future::ready(Ok::<_, Infallible>(
                reply.body(Body::from(vec![0; page.iter().sum()])).unwrap(),
            ))
        });
        let cluster = Cluster::with_client(kube::Client::new(server, ""), "".into(), Clock::System);
        let (pager, mut pages, mut from) = (Pager::new(500), Vec::new(), 0);
        while pages.iter().sum::<usize>() < total {
            let reply = pager
                .fetch(&cluster, Request::get(format!("/?{from}")).body(Body::empty()).unwrap())
                .await
                .unwrap();
            from += reply.headers()["objects"].to_str().unwrap().parse::<usize>().unwrap();
            pages.push(reply.into_body().collect_bytes().await.unwrap().len());
        }
        assert_eq!(pages.iter().sum::<usize>(), total);
        (pages, *requests.lock().unwrap())
    }

    #[tokio::test]
    async fn small_objects_come_in_full_pages() {
        assert_eq!(list(vec![400; 1200]).await, (vec![40_000, 200_000, 200_000, 40_000], 4));
    }

    #[tokio::test]
    async fn pages_shrink_for_a_run_of_large_objects_and_grow_again() {
        let (pages, requests) = list([vec![400; 700], vec![250_000; 40], vec![400; 5000]].concat()).await;
        assert!(pages.iter().all(|bytes| *bytes <= MAX_PAGE_BYTES), "{pages:?}");
        assert!(requests < 50, "{requests} requests for {pages:?}");
    }

    #[tokio::test]
    async fn an_object_that_is_larger_than_a_page_comes_alone() {
        assert_eq!(list(vec![2 * MAX_PAGE_BYTES; 2]).await.0, [2 * MAX_PAGE_BYTES; 2]);
    }
}
