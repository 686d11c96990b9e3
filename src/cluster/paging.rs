//! Pages of a list that are sized by their bytes.
//!
//! kube's watcher asks for a fixed number of objects, and holds each page several times over. But the
//! metadata of one object takes from 300 bytes to 256 KB, since `kubectl apply` copies the data into
//! an annotation. And small pages are slow: for each, the server counts all that remains.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use http::{Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::{Client, client::Body};
use tower::BoxError;

const PAGE_BYTES: usize = 512 * 1024;
/// Few, since the server loads a whole page even if it is then dropped.
const FIRST_LIMIT: usize = 100;
/// A page that runs past this is dropped, and asked for again with fewer objects.
const MAX_BYTES: usize = 3 * PAGE_BYTES;

/// A client for one watcher, which sets the limit of each list to at most `most` objects.
pub fn paged(client: Client, most: usize) -> Client {
    let pager = Arc::new(Pager { client, most, limit: most.min(FIRST_LIMIT).into() });
    Client::new(tower::service_fn(move |request| pager.clone().send(request)), "")
}

struct Pager {
    client: Client,
    most: usize,
    limit: AtomicUsize,
}

impl Pager {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        if request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true")) {
            return Ok(self.client.send(request).await?);
        }
        let (asked, _) = request.into_parts();
        loop {
            let (limit, mut request) =
                (self.limit.load(Relaxed), Request::from_parts(asked.clone(), Body::empty()));
            *request.uri_mut() = format!("{}&limit={limit}", asked.uri).parse()?;
            let (head, body) = self.client.send(request).await?.into_parts();
            // One object is taken whatever its size. So is the list of a server that ignores limits.
            let room = if limit == 1 { usize::MAX } else { MAX_BYTES };
            match Limited::new(body, room).collect().await {
                Ok(page) => {
                    let page = page.to_bytes();
                    if head.status.is_success() {
                        self.limit
                            .store((limit * PAGE_BYTES / page.len().max(1)).clamp(1, self.most), Relaxed);
                    }
                    return Ok(Response::from_parts(head, page.into()));
                }
                Err(error) if error.is::<LengthLimitError>() => self.limit.store(limit.div_ceil(8), Relaxed),
                Err(error) => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Mutex};

    use super::*;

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
        let (client, mut pages, mut from) = (paged(Client::new(server, ""), 500), Vec::new(), 0);
        while pages.iter().sum::<usize>() < total {
            let reply =
                client.send(Request::get(format!("/?{from}")).body(Body::empty()).unwrap()).await.unwrap();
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
        assert!(pages.iter().all(|bytes| *bytes <= MAX_BYTES), "{pages:?}");
        assert!(requests < 50, "{requests} requests for {pages:?}");
    }

    #[tokio::test]
    async fn an_object_that_is_larger_than_a_page_comes_alone() {
        assert_eq!(list(vec![2 * MAX_BYTES; 2]).await.0, [2 * MAX_BYTES; 2]);
    }
}
