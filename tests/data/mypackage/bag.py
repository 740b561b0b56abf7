import numpy as np

from nlo_core.encoders.kind import EncoderKind
from nlo_core.settings.fields import Count, Section
from nlo_core.storage.parts import save_part


class BagSettings(Section):
    section = "bag"
    width: Count = 8


class BagEncoder:
    def __init__(self, width):
        self.width = width

    def encode(self, sentences):
        from . import hashing

        rows = [[hashing.bucket(word, self.width) for word in text.split()] for text in sentences]
        return np.array([np.bincount(row, minlength=self.width) for row in rows], np.float32)


class Bag(EncoderKind):
    title, settings = "bag of words", BagSettings

    def fit(self, settings, data, folder):
        save_part(folder, self.name, {"width": settings.of(BagSettings).width})
        return {}

    def load(self, part, device):
        return BagEncoder(part.config["width"])
