"""What a video file's structure says about its length. OpenCV does not pass this on."""

import os
import struct
from uuid import UUID

HEAD_BYTES = 65_536
MATROSKA_SEGMENT = b"\x18\x53\x80\x67\x01"  # the id of the element that holds the rest, and the start of its length
ASF_FILE_PROPERTIES = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
ASF_SIZE_FIELD = slice(24, 32)  # after that id
TS_SYNC = b"\x47"  # every packet of an MPEG transport stream has this byte
TS_LAYOUTS = ((188, 0), (192, 4))  # a packet's length and the place of that byte, in .ts and in camcorders' .MTS
TS_CHECKED_PACKETS = 8
MP4_BOX = struct.Struct(">I4s")  # a box's length and type


def is_shorter_than_announced(name: str) -> bool:
    """Return whether a Matroska, WebM or WMV file has fewer bytes than its header says."""
    head, size = _head(name), os.path.getsize(name)
    if rest := head[:128].partition(MATROSKA_SEGMENT)[2]:
        length = rest[:7]
        is_known = length != b"\xff" * 7  # a live recording leaves it open
        return is_known and int.from_bytes(length) > size
    if rest := head.partition(ASF_FILE_PROPERTIES)[2]:
        return int.from_bytes(rest[ASF_SIZE_FIELD], "little") > size
    return False


def breaks_off(name: str) -> bool:
    """Return whether a transport stream ends inside a packet, or a fragmented MP4 file inside a fragment."""
    head, size = _head(name), os.path.getsize(name)
    for length, start in TS_LAYOUTS:
        if head[start::length].startswith(TS_SYNC * TS_CHECKED_PACKETS):
            return size % length != 0
    return is_fragmented(name) and _end_of_boxes(name) != size


def is_fragmented(name: str) -> bool:
    """Return whether an MP4 file is in fragments, as recorders write it. Its header then does not count its frames."""
    head = _head(name)
    return head[4:8] == b"ftyp" and b"mvex" in head


def _end_of_boxes(name: str) -> int:
    """Return the offset to which the chain of an MP4 file's top-level boxes leads."""
    end = 0
    with open(name, "rb") as file:
        while len(header := file.read(MP4_BOX.size)) == MP4_BOX.size:
            length, _ = MP4_BOX.unpack(header)
            if length == 1:  # the length has 64 bits, and follows
                length = int.from_bytes(file.read(8))
            if not MP4_BOX.size <= length <= os.path.getsize(name):
                break
            end = file.seek(end + length)
    return end


def _head(name: str) -> bytes:
    with open(name, "rb") as file:
        return file.read(HEAD_BYTES)
