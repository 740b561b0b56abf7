"""The systems that outlines are compared with. A new one is a file here, a line in `BASELINES`, and its settings."""

from nlo_core.baselines.arae import Arae, AraeLesson
from nlo_core.baselines.lstm import Lstm, LstmLesson
from nlo_core.baselines.protocol import Baseline
from nlo_core.baselines.seq2seq import Seq2seq, Seq2seqLesson

BASELINES = {
    "lstm": Baseline(LstmLesson, Lstm),
    "arae": Baseline(AraeLesson, Arae),
    "seq2seq": Baseline(Seq2seqLesson, Seq2seq, needs_given=True),
}
