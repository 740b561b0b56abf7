import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load
from torch.testing import assert_close

from nlo_core.storage.location import Location
from nlo_core.storage.tensor_file import _TYPES, mapped_tensors, write_tensors

FORMS = st.tuples(st.sampled_from(list(_TYPES)), st.lists(st.integers(0, 3), max_size=3))


@given(forms=st.dictionaries(st.text("aé/.", min_size=1, max_size=4), FORMS, max_size=5))
def test_the_library_reads_what_is_written(tmp_path_factory, forms):
    file, generator = Location.parse(tmp_path_factory.mktemp("tensors") / "file"), torch.Generator().manual_seed(0)
    tensors = {name: (9 * torch.rand(shape, generator=generator)).to(kind) for name, (kind, shape) in forms.items()}
    write_tensors(file, tensors)
    assert_close(load(file.read_bytes()), tensors, rtol=0, atol=0)
    with mapped_tensors(file) as mapped:
        assert_close(mapped, tensors, rtol=0, atol=0)
