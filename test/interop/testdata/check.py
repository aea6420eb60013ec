"""Has scapy compute each checksum in a capture afresh. Prints the packets checked, and fails on a difference."""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap


def rebuilt(frame: bytes) -> bytes:
    packet = Ether(frame)
    del packet[IP].len, packet[IP].chksum, packet[UDP].len
    packet[BTH].icrc = None
    # The ICRC goes in first, since the UDP checksum covers it.
    packet = Ether(bytes(packet))
    if packet[UDP].chksum != 0:
        del packet[UDP].chksum
    return bytes(packet)


frames = [bytes(packet) for packet in rdpcap(sys.argv[1]) if BTH in packet]
for number, frame in enumerate(frames, 1):
    if rebuilt(frame) != frame:
        sys.exit(f"packet {number} is\n{frame.hex()}\nand scapy makes it\n{rebuilt(frame).hex()}")
print(len(frames))
