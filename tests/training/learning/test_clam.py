import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from training.learning.bags import BagLayout
from training.learning.clam import Clam
from training.learning.network import Dropout
from training.learning.settings import ClamSettings

CPU = torch.device("cpu")


def reference(network, bag, label):
    """One bag at a time, as the papers write it: pool the representations, then classify."""
    settings, classes = network.settings, network.n_classes
    sizes = [settings.hidden_width // 2] * 2 + [classes] * 2
    (v, u, w_class, w_instance), (b_v, b_u, b_class, b_instance) = (
        tensor[: sum(sizes)].split(sizes) for tensor in (network.heads.weight, network.heads.bias)
    )
    h = network.projection((bag - network.feature_mean) * network.feature_scale).relu()
    attention = network.attention((h @ v.T + b_v).tanh() * (h @ u.T + b_u).sigmoid()).softmax(0)
    branches = [attention[:, c if settings.branches == "multi" else 0] for c in range(classes)]
    logits = torch.stack([w_class[c] @ (branches[c] @ h) + b_class[c] for c in range(classes)])
    loss = cross_entropy(logits, label)
    if settings.instance_loss:
        instance, k = 0, min(8, len(bag) // 2)
        for c in range(classes if k else 0):
            order = branches[c].argsort(descending=True)
            chosen = torch.cat([order[:k], order[-k:]]) if c == label else order[:k]
            targets = torch.tensor([1.0] * k + [0.0] * k if c == label else [0.0] * k)
            instance += binary_cross_entropy_with_logits(h[chosen] @ w_instance[c] + b_instance[c], targets) / classes
        loss = 0.7 * loss + 0.3 * instance
    return logits, loss, branches, h @ w_class.T + b_class


@pytest.mark.parametrize("lengths", [(1, 7, 15, 40, 2), (1,), (3, 1)])
@pytest.mark.parametrize("instance_loss", [True, False])
@pytest.mark.parametrize("branches", ["single", "multi"])
def test_joined_bags_match_a_loop_over_bags(branches, instance_loss, lengths):
    torch.manual_seed(0)
    settings = ClamSettings(branches=branches, instance_loss=instance_loss, hidden_width=32, instance_weight=0.3)
    network = Clam(settings, 12, 3).eval()
    network.standardise(torch.rand(12), torch.rand(12))
    bags, labels = [torch.randn(n, 12) * 3 for n in lengths], torch.arange(len(lengths)) % 3
    logits, losses, attention, evidence = zip(*map(reference, [network] * len(bags), bags, labels), strict=True)

    layout = BagLayout(lengths, CPU)
    values = layout.pad(network(torch.cat(bags)))
    ours = network.losses(values, layout, labels)

    torch.testing.assert_close(network.pool(values, layout), torch.stack(logits))
    torch.testing.assert_close(ours, torch.stack(losses))
    parameters = list(network.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(loss, parameters) for loss in (ours.sum(), sum(losses))))
    torch.testing.assert_close(network.explain(network(bags[0]), 2), (attention[0][2], evidence[0]))
    torch.testing.assert_close(network.explain(network(bags[-1]), 1), (attention[-1][1], evidence[-1]))


@pytest.mark.parametrize("share", [0.1, 0.25, 0.9])
def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean(share):
    torch.manual_seed(0)
    ones = torch.ones(20_001, 12, requires_grad=True)
    values = Dropout(share)(ones)
    assert (values == 0).float().mean(0).tolist() == pytest.approx([share] * 12, abs=0.015)
    assert values.unique().tolist() == pytest.approx([0, 1 / (1 - share)], rel=1e-3)
    assert (values.T.corrcoef() - torch.eye(12)).abs().max() < 0.03
    assert torch.autograd.grad(values.sum(), ones)[0].equal(values)
    assert Dropout(share).eval()(ones).equal(ones)


def test_a_step_never_reads_a_value_back_from_the_device():
    """Tensors on the meta device have no values, so anything that would make a GPU wait fails here."""
    layout = BagLayout([5, 30, 1], CPU)
    vars(layout).update({name: value.to("meta") for name, value in vars(layout).items() if torch.is_tensor(value)})
    with torch.device("meta"):
        network = Clam(ClamSettings(branches="multi"), 12, 3)
        losses = network.losses(layout.pad(network(torch.empty(36, 12))), layout, torch.zeros(3, dtype=torch.long))
    losses.sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
