//! Sends samples with arbitrary timestamps to Prometheus, by version 1 of its remote-write protocol.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

pub struct Series {
    pub labels: BTreeMap<String, String>,
    /// Pairs of a Unix time in seconds and a value.
    pub samples: Vec<(i64, f64)>,
}

pub fn write_series(address: SocketAddr, series: &[Series]) {
    let request: Vec<_> = series.iter().flat_map(|series| encode_bytes_field(1, &encode_series(series))).collect();
    let body = encode_snappy(&request);
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "POST /api/v1/write HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    stream.write_all(&body).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.0 204"), "the remote write failed: {response}");
}

/// Encodes the protobuf message `prometheus.TimeSeries`.
fn encode_series(series: &Series) -> Vec<u8> {
    const VALUE_TAG: u8 = 0x09;
    const TIMESTAMP_TAG: u8 = 0x10;
    let mut message = Vec::new();
    for (name, value) in &series.labels {
        let label = [encode_bytes_field(1, name.as_bytes()), encode_bytes_field(2, value.as_bytes())];
        message.extend(encode_bytes_field(1, &label.concat()));
    }
    for (seconds, value) in &series.samples {
        let milliseconds = encode_varint(u64::try_from(seconds * 1000).unwrap());
        let sample = [&[VALUE_TAG][..], &value.to_le_bytes(), &[TIMESTAMP_TAG], &milliseconds];
        message.extend(encode_bytes_field(2, &sample.concat()));
    }
    message
}

fn encode_bytes_field(field_number: u8, bytes: &[u8]) -> Vec<u8> {
    const LENGTH_DELIMITED: u8 = 2;
    [&[(field_number << 3) | LENGTH_DELIMITED][..], &encode_varint(bytes.len() as u64), bytes].concat()
}

fn encode_varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// Encodes a Snappy block without compression, as literals whose length fits in the tag byte.
fn encode_snappy(bytes: &[u8]) -> Vec<u8> {
    const MAX_LITERAL_LENGTH: usize = 60;
    let mut block = encode_varint(bytes.len() as u64);
    for literal in bytes.chunks(MAX_LITERAL_LENGTH) {
        block.push((literal.len() as u8 - 1) << 2);
        block.extend(literal);
    }
    block
}
