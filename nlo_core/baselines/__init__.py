"""The systems that outlines are compared with. A new one is a file here, a line in `BASELINES`, and its settings."""

from nlo_core.baselines.arae import Arae, AraeLesson
from nlo_core.baselines.gpt import GptLesson, open_gpt
from nlo_core.baselines.gru import GruLesson, open_gru
from nlo_core.baselines.lstm import LstmLesson, open_lstm
from nlo_core.baselines.ngram import open_ngram
from nlo_core.baselines.nnlm import NnlmLesson, open_nnlm
from nlo_core.baselines.protocol import Baseline
from nlo_core.baselines.rnn import RnnLesson, open_rnn
from nlo_core.baselines.seq2seq import Seq2seq, Seq2seqLesson
from nlo_core.baselines.transformer import TransformerLesson, open_transformer

BASELINES = {
    "ngram": Baseline(None, open_ngram),
    "nnlm": Baseline(NnlmLesson, open_nnlm),
    "rnn": Baseline(RnnLesson, open_rnn),
    "gru": Baseline(GruLesson, open_gru),
    "lstm": Baseline(LstmLesson, open_lstm),
    "transformer": Baseline(TransformerLesson, open_transformer),
    "gpt": Baseline(GptLesson, open_gpt),
    "arae": Baseline(AraeLesson, Arae),
    "seq2seq": Baseline(Seq2seqLesson, Seq2seq, needs_given=True),
}
