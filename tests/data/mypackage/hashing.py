import zlib


def bucket(word, buckets):
    return zlib.crc32(word.encode()) % buckets
