//! A TCP proxy on loopback that cuts, swallows, delays, or stops a client at chosen bytes.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    /// The server's URL, leading here.
    pub url: String,
    shared: Arc<Shared>,
    _accepting: AbortOnDropHandle<()>,
}

/// Stops the first connection on which a client sends all of `after`, in order.
#[derive(Clone, Debug)]
pub struct Trap {
    pub after: &'static [&'static [u8]],
    /// The server still gets the last of them, though the client never hears its answer.
    pub arrives: bool,
}

#[derive(Default)]
struct Shared {
    delay: Duration,
    /// For the connections that are open now.
    fate: Mutex<Fate>,
    trap: Mutex<Option<Trap>>,
    sprung: Notify,
}

#[derive(Clone, Default)]
struct Fate {
    cut: CancellationToken,
    swallow: CancellationToken,
}

impl Proxy {
    /// Given several URLs with commas between, it takes them in turn, as a load balancer does.
    pub async fn to(url: &str) -> Self {
        Self::delaying(url, Duration::ZERO).await
    }

    /// Adds `delay` to each round trip.
    pub async fn delaying(url: &str, delay: Duration) -> Self {
        let mut urls = Vec::from_iter(url.split(',').map(|url| url::Url::parse(url).unwrap()));
        let mut servers =
            Vec::from_iter(urls.iter().flat_map(|url| url.socket_addrs(|| None).unwrap()));
        let mut url = urls.remove(0);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let shared = Arc::new(Shared { delay, ..Shared::default() });
        let accept = |shared: Arc<Shared>| async move {
            while let Ok((client, _)) = listener.accept().await {
                servers.rotate_left(1);
                tokio::spawn(relay(client, servers.clone(), shared.clone()));
            }
        };
        Self {
            url: url.into(),
            _accepting: AbortOnDropHandle::new(tokio::spawn(accept(shared.clone()))),
            shared,
        }
    }

    /// Closes every connection, and lets new ones through.
    pub fn cut(&self) {
        std::mem::take(&mut *self.shared.fate.lock().unwrap()).cut.cancel();
    }

    /// Closes every connection, and each new one, until the next `cut`.
    pub fn refuse(&self) {
        self.shared.fate.lock().unwrap().cut.cancel();
    }

    /// Nothing more passes on any connection, old or new, and none is closed.
    pub fn black_hole(&self) {
        self.shared.fate.lock().unwrap().swallow.cancel();
    }

    /// Lets new connections through. Those that were swallowed stay so.
    pub fn heal(&self) {
        self.shared.fate.lock().unwrap().swallow = CancellationToken::new();
    }

    pub fn arm(&self, trap: Trap) {
        *self.shared.trap.lock().unwrap() = Some(trap);
    }

    pub fn is_armed(&self) -> bool {
        self.shared.trap.lock().unwrap().is_some()
    }

    pub async fn sprung(&self) {
        let sprung = tokio::time::timeout(super::PATIENCE, self.shared.sprung.notified()).await;
        assert!(sprung.is_ok(), "nothing sprang {:?}", self.shared.trap.lock().unwrap());
    }
}

async fn relay(
    client: TcpStream,
    servers: Vec<SocketAddr>,
    shared: Arc<Shared>,
) -> std::io::Result<()> {
    let Fate { cut, swallow } = shared.fate.lock().unwrap().clone();
    let server = TcpStream::connect(&servers[..]).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let (trapped, mut matched) = (swallow.child_token(), 0);
    let upward = copy(from_client, to_server, shared.delay, |bytes| {
        let mut armed = shared.trap.lock().unwrap();
        let Some(trap) = armed.as_ref().filter(|_| !trapped.is_cancelled()) else {
            return !trapped.is_cancelled();
        };
        let mut rest = bytes;
        while let Some(wanted) = trap.after.get(matched)
            && let Some(at) = rest.windows(wanted.len()).position(|window| window == *wanted)
        {
            (rest, matched) = (&rest[at + wanted.len()..], matched + 1);
        }
        if matched < trap.after.len() {
            return true;
        }
        trapped.cancel();
        shared.sprung.notify_one();
        armed.take().unwrap().arrives
    });
    let downward = copy(from_server, to_client, Duration::ZERO, |_| !trapped.is_cancelled());
    let (mut upward, mut downward) = (std::pin::pin!(upward), std::pin::pin!(downward));
    let ended = async {
        tokio::select! { () = &mut upward => {}, () = &mut downward => {} }
        // A black hole swallows the close too.
        if swallow.is_cancelled() {
            std::future::pending::<()>().await;
        }
    };
    cut.run_until_cancelled(ended).await;
    Ok(())
}

async fn copy(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    mut passes: impl FnMut(&[u8]) -> bool,
) {
    let (sender, mut chunks) = mpsc::channel(64);
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(read @ 1..) = from.read(&mut buffer).await {
            if passes(&buffer[..read])
                && sender.send((Instant::now() + delay, buffer[..read].to_vec())).await.is_err()
            {
                break;
            }
        }
    };
    let write = async {
        while let Some((due, bytes)) = chunks.recv().await {
            if !delay.is_zero() {
                tokio::time::sleep_until(due).await;
            }
            let _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(read, write);
    // Dropping a write half would close the connection.
    to.forget();
}
