"""Reads RoCEv2 frames as hex, one a line, and prints what scapy finds in each and computes for it."""

import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether


def describe(frame: bytes) -> str:
    packet = Ether(frame)
    bth = packet[BTH]
    fields = (bth.opcode, bth.padcount, bth.dqpn, bth.psn)
    del packet[IP].len, packet[IP].chksum, packet[UDP].len
    bth.icrc = None
    return " ".join([*map(str, fields), bytes(packet).hex()])


for line in sys.stdin:
    print(describe(bytes.fromhex(line)))
