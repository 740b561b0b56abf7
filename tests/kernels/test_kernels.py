"""Each fast path equals the plain one, in value and in gradient."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from nlo_core import OutlineModel
from nlo_core.kernels import blocks
from nlo_core.kernels.critic import set_critic_gradients
from nlo_core.kernels.cross_entropy import linear_cross_entropy
from nlo_core.kernels.gru import _stock, run_gru
from nlo_core.kernels.products import use_fastest_cpu_products
from nlo_core.networks.wgan import LEAK, GanShape, mlp
from nlo_core.pipeline.runner import LocalRunner


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(("steps", "rows"), [(1, 1), (6, 4)])
@pytest.mark.parametrize("conditioned", [True, False])
@pytest.mark.parametrize("as_on_a_gpu", [True, False])
def test_the_gru_equals_the_stock_one(steps, rows, conditioned, as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr("nlo_core.kernels.gru._own", _stock)
    table, state, constant, weights = leaves((7, 3), (rows, 5), (rows, 2), (steps, rows, 5))
    gru = nn.GRU(5 if conditioned else 3, 5).double()
    inputs = table[tokens := torch.randint(7, (steps, rows))]
    if conditioned:
        fast = run_gru(gru, table, tokens, state, constant)
        plain = gru(torch.cat([inputs, constant.expand(steps, -1, -1)], 2), state[None])[0]
    else:
        fast, plain = run_gru(gru, table, tokens), gru(inputs)[0]
    wanted = [table, *gru.parameters(), *[state, constant] * conditioned]
    assert_close(fast, plain)
    assert_close(*(torch.autograd.grad((states * weights).sum(), wanted) for states in (fast, plain)))


@pytest.mark.parametrize("rows", [1, 700])  # 700 takes three chunks
def test_the_output_loss_equals_cross_entropy(rows):
    wanted = leaves((rows, 4), (5000, 4), (5000,))
    targets = torch.randint(5000, (rows,))
    fast, plain = linear_cross_entropy(*wanted, targets), F.cross_entropy(F.linear(*wanted), targets, reduction="sum")
    assert_close(fast, plain)
    assert_close(torch.autograd.grad(fast / 3, wanted), torch.autograd.grad(plain / 3, wanted))


@pytest.mark.parametrize("layers", [2, 5])
@pytest.mark.parametrize("told", [0, 4])
def test_the_critics_gradient_equals_autograds(layers, told):
    real, fake, context = leaves((7, 3), (7, 3), (7, told))
    critic, mix = mlp(3 + told, 1, GanShape(3, 2, 6, layers)).double(), torch.rand(7, 1).double()
    between, wanted = torch.lerp(fake, real, mix), [*critic.parameters(), *[context] * bool(told)]
    on_real, on_fake, on_between = (critic(torch.cat([rows, context], 1)) for rows in (real, fake, between))
    (slope,) = torch.autograd.grad(on_between.sum(), between, create_graph=True)
    distance, penalty = on_real.mean() - on_fake.mean(), (slope.norm(dim=1) - 1).square().mean()
    plain = torch.autograd.grad(10 * penalty - distance, wanted)

    terms = set_critic_gradients(critic, LEAK, real, fake, mix, penalty=10, batch=7, context=context if told else None)
    assert_close(terms, torch.stack([distance, penalty]))
    assert_close([parameter.grad for parameter in wanted], list(plain))


@pytest.mark.parametrize("columns", [1, 63, 64, 65, 1280, 4002])
def test_searching_by_blocks_equals_searching_whole_rows(columns):
    torch.manual_seed(0)
    scores, uniform = torch.randn(300, columns).double(), torch.rand(300).double()
    scores[::2, -1] += 5
    for count in (1, 5):
        assert_close(tuple(blocks.largest(scores, count)), tuple(scores.topk(min(count, columns))))
    weights = scores.exp() * (scores >= scores.amax(1, keepdim=True) - 2)
    running = weights.cumsum(1)
    plain = torch.searchsorted(running, (1 - uniform)[:, None] * running[:, -1:])[:, 0]
    assert torch.equal(blocks.invert_cdf(weights, uniform), plain)
    for extreme in (0, 1 - 2**-24):
        chosen = blocks.invert_cdf(weights.float(), torch.full((300,), extreme))
        assert (weights[torch.arange(300), chosen] > 0).all()


def test_the_fastest_products_keep_full_precision():
    left, right = leaves((300, 256), (256, 700))
    use_fastest_cpu_products()
    assert_close((left.float() @ right.float()).double(), left @ right, atol=2e-4, rtol=0)  # bfloat16 is off by 0.2


@pytest.fixture
def _onednn(monkeypatch):
    """Sends products to oneDNN, as on AMD's processors, on any that then keeps them in full precision."""
    if torch.cpu.get_capabilities().get("amx_bf16"):
        pytest.skip("with AMX, oneDNN rounds products to bfloat16")
    products = torch.backends.mkldnn.matmul
    before, products.fp32_precision = products.fp32_precision, "none"
    monkeypatch.setattr("nlo_core.kernels.products.gains_from_onednn", lambda: True)
    use_fastest_cpu_products.cache_clear()
    yield
    products.fp32_precision = before
    use_fastest_cpu_products.cache_clear()


@pytest.mark.usefixtures("_onednn")
def test_threads_that_write_and_encode_never_see_the_choice_of_library_change(trained):
    def set_up(device):
        model = OutlineModel.load(trained)

        def work(seed):
            before = torch.backends.mkldnn.matmul.fp32_precision
            vectors = model.encode(model.sample(40, seed=seed % 2))
            return before, torch.backends.mkldnn.matmul.fp32_precision, vectors.tobytes()

        return work

    results = LocalRunner(torch.device("cpu"), actors=4).map_with(set_up, range(12))
    assert {precision for *seen, _ in results for precision in seen} == {"bf16"}
    assert len({vectors for *_, vectors in results}) == 2
    assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"


@pytest.mark.parametrize("rows", [1, 2, 64])
def test_the_penalty_is_per_sample(rows):
    critic = nn.Sequential(nn.Linear(2, 1), nn.LeakyReLU(LEAK), nn.Linear(1, 1))
    critic[0].weight.data, critic[2].weight.data = torch.tensor([[3.0, 4.0]]), torch.ones(1, 1)
    critic[0].bias.data.fill_(100)  # so that the slope is 5 at every row
    terms = set_critic_gradients(critic, LEAK, *torch.randn(2, rows, 2), torch.rand(rows, 1), penalty=10, batch=rows)
    assert terms[1].item() == pytest.approx((5 - 1) ** 2)
