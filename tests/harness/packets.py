"""Frames and packets, put together by hand."""

import socket
import struct

IPV4, ARP = 0x0800, 0x0806
EVERYONE = "ff:ff:ff:ff:ff:ff"
SYN = 0x02


def checksum(data):
    total = sum(struct.unpack(f">{(len(data) + 1) // 2}H", data + bytes(len(data) % 2)))
    return (-total % 0xFFFF).to_bytes(2, "big")


def mac(text):
    return bytes.fromhex(text.replace(":", ""))


def ethernet(source, destination, kind, body):
    return mac(destination) + mac(source) + struct.pack(">H", kind) + body


def arp(operation, sender_mac, sender, target):
    head = struct.pack(">HHBBH", 1, IPV4, 6, 4, operation)
    return head + mac(sender_mac) + socket.inet_aton(sender) + bytes(6) + socket.inet_aton(target)


def ip(source, destination, protocol, body, fragment=0, options=b"", words=None, length=None):
    """`words` and `length` replace the true lengths of the header and of the whole."""
    words = 5 + len(options) // 4 if words is None else words
    length = 20 + len(options) + len(body) if length is None else length
    head = struct.pack(">BBHHHBB", 0x40 | words, 0, length, 0, fragment, 64, protocol)
    tail = socket.inet_aton(source) + socket.inet_aton(destination) + options
    return head + checksum(head + tail) + tail + body


def udp(source, destination, payload, claimed=None, **options):
    length = 8 + len(payload) if claimed is None else claimed
    body = struct.pack(">HHHH", source[1], destination[1], length, 0) + payload
    return ip(source[0], destination[0], socket.IPPROTO_UDP, body, **options)


def syn(source, destination):
    head = struct.pack(">HHIIBBH", source[1], destination[1], 1, 0, 5 << 4, SYN, 65535)
    addresses = socket.inet_aton(source[0]) + socket.inet_aton(destination[0])
    pseudo = addresses + struct.pack(">HH", socket.IPPROTO_TCP, 20)
    body = head + checksum(pseudo + head) + bytes(2)
    return ip(source[0], destination[0], socket.IPPROTO_TCP, body)
