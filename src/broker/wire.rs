//! The socket under lapin.
//!
//! RabbitMQ relays routing keys and properties that are not UTF-8 or that hold a NUL. lapin drops
//! the connection on reading the first and refuses to write the second, so one such message would
//! stop its queue for good. This layer rewrites its frames so that it arrives, marked, and can
//! become a dead letter.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::io::{AsyncRead, AsyncWrite};
use futures_util::{FutureExt, Stream};
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::properties::{is_usable, unreadable};

/// Connects. Cancelling `cut` drops the socket, even if the broker has stopped answering.
pub async fn connect(
    uri: AMQPUri,
    properties: ConnectionProperties,
    ca_pem: Option<String>,
    cut: CancellationToken,
) -> lapin::Result<Connection> {
    let tokio = Tokio::current();
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), WireReactor(tokio.clone())));
    let tls = OwnedTLSConfig { identity: None, cert_chain: ca_pem };
    let dial = async move |uri: AMQPUri, _| {
        let socket =
            uri.connect_with_config_async(tls.as_ref(), &Runtime::new(tokio.clone())).await?;
        let cut = Box::pin(cut.clone().cancelled_owned());
        Ok(AsyncTcpStream::Plain(Wire { socket, cut, frames: Frames::default() }))
    };
    Connection::connector(uri, runtime, dial, properties).await
}

/// lapin takes the type of its socket from its reactor. This one is Tokio's in all else.
#[derive(Clone, Debug)]
struct WireReactor(Tokio);

impl Reactor for WireReactor {
    type TcpStream = Wire;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H: Read + Write + AsFd + AsRawFd + Send + 'static>(
        &self,
        socket: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        self.0.register(socket)
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    /// [`connect`] does the dialling, so that TLS lies below the wire and not above it.
    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Wire>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}

struct Wire {
    socket: AsyncTcpStream<<Tokio as Reactor>::TcpStream>,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
    frames: Frames,
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.cut.poll_unpin(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        loop {
            if let taken @ 1.. = self.frames.take(out) {
                return Poll::Ready(Ok(taken));
            }
            match ready!(Pin::new(&mut self.socket).poll_read(cx, out))? {
                0 => return Poll::Ready(Ok(0)),
                read => self.frames.put(&out[..read]),
            }
        }
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}

/// A frame is a type, a channel and a size, then the payload and an end byte.
const FRAME_HEAD: usize = 7;
/// A content header's payload has a class, a weight and a body size before the properties.
const BEFORE_PROPERTIES: usize = 12;
const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];

/// Bytes from the broker. Those before `checked` may go to lapin.
#[derive(Default)]
struct Frames {
    bytes: Vec<u8>,
    taken: usize,
    /// Past the end of `bytes` while a frame that needs no check is still arriving.
    checked: usize,
    /// The delivery whose content header comes next had its routing key mended.
    bad_key: bool,
}

impl Frames {
    fn take(&mut self, out: &mut [u8]) -> usize {
        let count = (self.checked.min(self.bytes.len()) - self.taken).min(out.len());
        out[..count].copy_from_slice(&self.bytes[self.taken..][..count]);
        self.taken += count;
        count
    }

    fn put(&mut self, more: &[u8]) {
        self.bytes.drain(..self.taken);
        self.checked -= std::mem::take(&mut self.taken);
        self.bytes.extend_from_slice(more);
        while let Some(&[kind, _, _, a, b, c, d, ..]) = self.bytes.get(self.checked..) {
            let start = self.checked + FRAME_HEAD;
            let mut end = start + u32::from_be_bytes([a, b, c, d]) as usize;
            match (kind, self.bytes.get_mut(start..end)) {
                (METHOD | CONTENT_HEADER, None) => return,
                (METHOD, Some(payload)) => self.bad_key |= mend_routing_key(payload).is_some(),
                (CONTENT_HEADER, Some(_)) => end = self.mend_properties(start, end),
                _ => {}
            }
            self.checked = end + 1;
        }
    }

    /// Returns where the payload now ends.
    fn mend_properties(&mut self, start: usize, end: usize) -> usize {
        let from = (start + BEFORE_PROPERTIES).min(end);
        let properties = &self.bytes[from..end];
        if !std::mem::take(&mut self.bad_key) && is_usable(properties) {
            return end;
        }
        let mended = unreadable(properties);
        let size = BEFORE_PROPERTIES + mended.len();
        self.bytes[start - 4..start].copy_from_slice(&(size as u32).to_be_bytes());
        self.bytes.splice(from..end, mended);
        start + size
    }
}

/// Puts `?` for the stray bytes of a delivery's routing key, if it has any.
fn mend_routing_key(payload: &mut [u8]) -> Option<()> {
    let after = |at: usize| Some(at + 1 + usize::from(*payload.get(at)?));
    payload.starts_with(&BASIC_DELIVER).then_some(())?;
    // The consumer tag, eight bytes of delivery tag, one of flags, the exchange, the key's length.
    let key_at = after(after(BASIC_DELIVER.len())? + 9)? + 1;
    let key =
        payload.get_mut(key_at..).filter(|key| key.contains(&0) || str::from_utf8(key).is_err())?;
    key.iter_mut().filter(|byte| !byte.is_ascii_graphic()).for_each(|byte| *byte = b'?');
    Some(())
}
