//! A TCP relay on loopback that can be cut, as a network can.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub struct Relay {
    pub address: String,
    /// Absent while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay =
            Self { address: listener.local_addr().unwrap().to_string(), open: Arc::new(Some(Vec::new()).into()) };
        let open = relay.open.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut open = open.lock().unwrap();
                let (Some(open), Ok(server)) = (open.as_mut(), TcpStream::connect(&server)) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || io::copy(&mut from, &mut to));
                }
                open.extend([client, server]);
            }
        });
        relay
    }

    /// Drops every connection, and refuses new ones while `meanwhile` runs.
    pub fn cut(&self, meanwhile: impl FnOnce()) {
        for stream in self.open.lock().unwrap().take().unwrap() {
            let _ = stream.shutdown(Shutdown::Both);
        }
        meanwhile();
        *self.open.lock().unwrap() = Some(Vec::new());
    }
}
