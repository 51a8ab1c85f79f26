"""Fourteen operators from real models, as plain loops. No body is tuned for the compiler; keep them so.

Each Python body is the same operator in eager torch, and works on any shapes.
"""

import math
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

import opwright as ow

lib = ow.Library(
    "workloads",
    code="""
    template <class T>
    T log_add(T a, T b) {
      if (a == -INFINITY) return b;
      if (b == -INFINITY) return a;
      return a > b ? a + log1p(exp(b - a)) : b + log1p(exp(a - b));
    }
    """,
)


def lstm_step(state, from_input, u):
    h, c = state
    enter, forget, new, leave = (from_input + h @ u.flatten(0, 1).T).chunk(4, -1)
    c = forget.sigmoid() * c + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * c.tanh(), c


@lib.loop(
    """
    T h[hidden], c[hidden], gates[4][hidden];
    for (int t = 0; t < time; ++t) {
      for (int g = 0; g < 4; ++g)
        for (int j = 0; j < hidden; ++j) {
          T sum = bias(g, j);
          for (int k = 0; k < width; ++k) sum += w(g, j, k) * x(n, t, k);
          for (int k = 0; k < hidden; ++k) sum += u(g, j, k) * h[k];
          gates[g][j] = sum;
        }
      for (int j = 0; j < hidden; ++j) {
        c[j] = sigmoid(gates[1][j]) * c[j] + sigmoid(gates[0][j]) * tanh(gates[2][j]);
        h[j] = sigmoid(gates[3][j]) * tanh(c[j]);
        out(n, t, j) = h[j];
      }
    }
    """,
    over={"n": "batch"},
)
def lstm(
    x: Annotated[Tensor, "batch time width"],
    w: Annotated[Tensor, "4 hidden width"],
    u: Annotated[Tensor, "4 hidden hidden"],
    bias: Annotated[Tensor, "4 hidden"],
) -> Annotated[Tensor, "batch time hidden"]:
    """One layer, from a zero state."""
    state, steps = [x.new_zeros(len(x), u.shape[1])] * 2, []
    for from_input in F.linear(x, w.flatten(0, 1), bias.flatten()).unbind(1):
        state = lstm_step(state, from_input, u)
        steps.append(state[0])
    return torch.stack(steps, 1)


def wave_step(before, now, speed, pulse, place):
    inner = now[:, 1:-1, 1:-1]
    laplacian = now[:, :-2, 1:-1] + now[:, 2:, 1:-1] + now[:, 1:-1, :-2] + now[:, 1:-1, 2:] - 4 * inner
    after = F.pad(2 * inner - before[:, 1:-1, 1:-1] + speed[1:-1, 1:-1] * laplacian, (1, 1, 1, 1))
    return after.index_put_(place, pulse, accumulate=True)


@lib.loop(
    """
    T u[3][rows][cols];
    for (int t = 0; t < steps; ++t) {
      int before = t % 3, now = (t + 1) % 3, after = (t + 2) % 3;
      for (int i = 1; i < rows - 1; ++i)
        for (int j = 1; j < cols - 1; ++j) {
          T laplacian = u[now][i - 1][j] + u[now][i + 1][j] + u[now][i][j - 1] + u[now][i][j + 1] - 4 * u[now][i][j];
          u[after][i][j] = 2 * u[now][i][j] - u[before][i][j] + speed(i, j) * laplacian;
        }
      u[after][source(s, 0)][source(s, 1)] += pulse(s, t);
      for (int j = 0; j < cols; ++j) out(s, t, j) = u[after][1][j];
    }
    """,
    over={"s": "shots"},
)
def wave(
    speed: Annotated[Tensor, "rows cols"],
    pulse: Annotated[Tensor, "shots steps"],
    source: Annotated[Tensor, "shots 2", torch.int64],
) -> Annotated[Tensor, "shots steps cols"]:
    """What receivers along row 1 record. `speed` is the squared Courant number, and no source is on the border."""
    before = now = speed.new_zeros(len(pulse), *speed.shape)
    place, records = (torch.arange(len(pulse), device=pulse.device), *source.unbind(1)), []
    for each in pulse.unbind(1):
        before, now = now, wave_step(before, now, speed, each, place)
        records.append(now[:, 1].clone())
    return torch.stack(records, 1)


@lib.loop(
    """
    int steps = input_lengths(n), states = 2 * target_lengths(n) + 1;
    T alpha[time][2 * labels + 1];
    for (int s = 0; s < states; ++s) alpha[0][s] = -INFINITY;
    alpha[0][0] = log_probs(0, n, 0);
    if (states > 1) alpha[0][1] = log_probs(0, n, targets(n, 0));
    for (int t = 1; t < steps; ++t)
      for (int s = 0; s < states; ++s) {
        int label = s % 2 ? targets(n, s / 2) : 0;
        T sum = alpha[t - 1][s];
        if (s > 0) sum = log_add(sum, alpha[t - 1][s - 1]);
        if (s > 2 && s % 2 && label != targets(n, s / 2 - 1)) sum = log_add(sum, alpha[t - 1][s - 2]);
        alpha[t][s] = sum + log_probs(t, n, label);
      }
    T total = alpha[steps - 1][states - 1];
    if (states > 1) total = log_add(total, alpha[steps - 1][states - 2]);
    out(n) = -total;
    """,
    over={"n": "batch"},
)
def ctc(
    log_probs: Annotated[Tensor, "time batch classes"],
    targets: Annotated[Tensor, "batch labels", torch.int64],
    input_lengths: Annotated[Tensor, "batch", torch.int64],
    target_lengths: Annotated[Tensor, "batch", torch.int64],
) -> Annotated[Tensor, "batch"]:
    """The loss of each sequence. Class 0 is the blank."""
    never = -1e30
    labels = F.pad(torch.stack([torch.zeros_like(targets), targets], -1).flatten(1), (0, 1))
    may_skip = (labels != F.pad(labels, (2, 0))[:, :-2]) & (labels > 0)
    first, *others = log_probs.gather(2, labels.expand(len(log_probs), -1, -1))
    alpha = first.masked_fill(torch.arange(labels.shape[1], device=labels.device) > 1, never)
    for t, emitted in enumerate(others, 1):
        padded = F.pad(alpha, (2, 0), value=never)
        paths = torch.stack([alpha, padded[:, 1:-1], padded[:, :-2].where(may_skip, never)])
        alpha = torch.where(t < input_lengths[:, None], paths.logsumexp(0) + emitted, alpha)
    ends = torch.stack([2 * target_lengths, 2 * target_lengths + 1], 1)
    return -F.pad(alpha, (1, 0), value=never).gather(1, ends).logsumexp(1)


@lib.loop(
    """
    int begin = offsets(v), end = offsets(v + 1);
    T top = -INFINITY, total = 0;
    for (int e = begin; e < end; ++e) top = max(top, scores(e, h));
    for (int e = begin; e < end; ++e) {
      out(e, h) = exp(scores(e, h) - top);
      total += out(e, h);
    }
    for (int e = begin; e < end; ++e) out(e, h) /= total;
    """,
    over={"v": "nodes", "h": "heads"},
)
def edge_softmax(
    scores: Annotated[Tensor, "edges heads"], offsets: Annotated[Tensor, "nodes+1", torch.int64]
) -> Annotated[Tensor, "edges heads"]:
    """A softmax over the edges of each node of a graph in CSR form."""
    node = torch.repeat_interleave(offsets.diff(), output_size=len(scores))[:, None].expand_as(scores)
    zeros = scores.new_zeros(len(offsets) - 1, scores.shape[1])
    top = zeros.scatter_reduce(0, node, scores.detach(), "amax", include_self=False)
    terms = (scores - top.gather(0, node)).exp()
    return terms / zeros.scatter_add(0, node, terms).gather(0, node)


@lib.loop(
    """
    int cell[3];
    T fraction[3];
    for (int d = 0; d < 3; ++d) {
      T position = points(p, d) * resolution(l);
      cell[d] = int(floor(position));
      fraction[d] = position - floor(position);
    }
    for (int corner = 0; corner < 8; ++corner) {
      T weight = 1;
      int at[3];
      for (int d = 0; d < 3; ++d) {
        int side = (corner >> d) & 1;
        at[d] = cell[d] + side;
        weight *= side ? fraction[d] : 1 - fraction[d];
      }
      int slot = (at[0] ^ (at[1] * 2654435761) ^ (at[2] * 805459861)) % slots;
      for (int f = 0; f < features; ++f) out(p, l, f) += weight * table(l, slot, f);
    }
    """,
    over={"p": "count", "l": "levels"},
)
def hash_grid(
    points: Annotated[Tensor, "count 3"],
    table: Annotated[Tensor, "levels slots features"],
    resolution: Annotated[Tensor, "levels", torch.int64],
) -> Annotated[Tensor, "count levels features"]:
    """The multi-resolution encoding of Instant NGP, for points in the unit cube."""
    levels, slots, features = table.shape
    position = points.T[:, :, None] * resolution
    (x, y, z), fractions = position.floor().long(), position - position.detach().floor()
    u, v, w = ((1 - each, each) for each in fractions)
    first, out = torch.arange(levels, device=table.device) * slots, 0
    for i, j, k in ((corner & 1, corner >> 1 & 1, corner >> 2) for corner in range(8)):
        slot = ((x + i) ^ (y + j) * 2654435761 ^ (z + k) * 805459861) % slots + first
        found = table.flatten(0, 1).gather(0, slot.view(-1, 1).expand(-1, features)).view(*slot.shape, features)
        out = out + (u[i] * v[j] * w[k])[..., None] * found
    return out


def roi_samples(low, high, size, limit):
    """Where the 2 * size samples of each box lie along one axis."""
    steps = (torch.arange(2 * size, dtype=low.dtype, device=low.device) + 0.5) / (2 * size)
    return (low[:, None] + steps * (high - low)[:, None]).clamp(0, limit - 1)


@lib.loop(
    """
    int n = image(b);
    T left = boxes(b, 0), top = boxes(b, 1);
    T bin_width = (boxes(b, 2) - left) / size, bin_height = (boxes(b, 3) - top) / size;
    for (int i = 0; i < size; ++i)
      for (int j = 0; j < size; ++j) {
        T sum = 0;
        for (int p = 0; p < 2; ++p)
          for (int q = 0; q < 2; ++q) {
            T y = clamp(top + (i + (p + 0.5) / 2) * bin_height, T(0), T(height - 1));
            T x = clamp(left + (j + (q + 0.5) / 2) * bin_width, T(0), T(width - 1));
            int y0 = int(y), x0 = int(x), y1 = min(y0 + 1, height - 1), x1 = min(x0 + 1, width - 1);
            T dy = y - y0, dx = x - x0;
            sum += (1 - dy) * ((1 - dx) * maps(n, c, y0, x0) + dx * maps(n, c, y0, x1)) +
                   dy * ((1 - dx) * maps(n, c, y1, x0) + dx * maps(n, c, y1, x1));
          }
        out(b, c, i, j) = sum / 4;
      }
    """,
    over={"b": "count", "c": "channels"},
)
def roi_align(
    maps: Annotated[Tensor, "batch channels height width"],
    boxes: Annotated[Tensor, "count 4"],
    image: Annotated[Tensor, "count", torch.int64],
    size: int,
) -> Annotated[Tensor, "count channels {size} {size}"]:
    """The mean of 2 x 2 bilinear samples in each bin of each box. Torch gathers rows of a channels-last copy."""
    _, channels, height, width = maps.shape
    y = roi_samples(boxes[:, 1], boxes[:, 3], size, height).view(-1, size, 1, 2, 1)
    x = roi_samples(boxes[:, 0], boxes[:, 2], size, width).view(-1, 1, size, 1, 2)
    rows = torch.cat([y.long(), (y.long() + 1).clamp_max(height - 1)], 3) + image.view(-1, 1, 1, 1, 1) * height
    cols = torch.cat([x.long(), (x.long() + 1).clamp_max(width - 1)], 4)
    weights = torch.cat([1 - y.frac(), y.frac()], 3) * torch.cat([1 - x.frac(), x.frac()], 4) / 4
    pixels = maps.permute(0, 2, 3, 1).reshape(-1, channels)
    sums = F.embedding_bag(
        (rows * width + cols).view(-1, 16), pixels, mode="sum", per_sample_weights=weights.view(-1, 16)
    )
    return sums.view(-1, size, size, channels).permute(0, 3, 1, 2).contiguous()


@lib.loop(
    """
    T best = INFINITY;
    int found = 0;
    for (int j = 0; j < others; ++j) {
      T squares = 0;
      for (int d = 0; d < dims; ++d) {
        T difference = a(n, i, d) - b(n, j, d);
        squares += difference * difference;
      }
      if (squares < best) {
        best = squares;
        found = j;
      }
    }
    distance(n, i) = best;
    index(n, i) = found;
    """,
    over={"n": "batch", "i": "count"},
    results=("distance", "index"),
)
def nearest(
    a: Annotated[Tensor, "batch count dims"], b: Annotated[Tensor, "batch others dims"]
) -> tuple[Annotated[Tensor, "batch count"], Annotated[Tensor, "batch count", torch.int64]]:
    """The squared distance to the nearest of `b`, and its index. Torch searches with no gradient, then gathers."""
    with torch.no_grad():
        index = torch.baddbmm(b.square().sum(-1)[:, None], a, b.mT, alpha=-2).min(-1).indices
    return (a - b.gather(1, index[..., None].expand_as(a))).square().sum(-1), index


Tokens = Annotated[Tensor, "batch time width"]


@lib.loop(
    """
    T state[width][width];
    for (int t = 0; t < time; ++t)
      for (int i = 0; i < width; ++i) {
        T recalled = 0, y = 0;
        for (int j = 0; j < width; ++j) recalled += state[i][j] * k(n, t, j);
        T change = beta(n, t) * (v(n, t, i) - recalled);
        for (int j = 0; j < width; ++j) {
          state[i][j] += change * k(n, t, j);
          y += state[i][j] * q(n, t, j);
        }
        out(n, t, i) = y;
      }
    """,
    over={"n": "batch"},
)
def delta_rule(q: Tokens, k: Tokens, v: Tokens, beta: Annotated[Tensor, "batch time"]) -> Tokens:
    """DeltaNet's recurrence, whose state is a matrix. Torch takes 32 steps at once, by a triangular solve."""
    state, chunks = q.new_zeros(len(q), q.shape[2], q.shape[2]), []
    for q_c, k_c, v_c, beta_c in zip(*(each.split(32, 1) for each in (q, k, v, beta[..., None])), strict=True):
        change = torch.linalg.solve_triangular(
            (beta_c * k_c) @ k_c.mT, beta_c * (v_c - k_c @ state), upper=False, unitriangular=True
        )
        chunks.append(q_c @ state + (q_c @ k_c.mT).tril() @ change)
        state = state + k_c.mT @ change
    return torch.cat(chunks, 1)


@lib.loop(
    """
    T norm = 0;
    for (int d = 0; d < 4; ++d) norm += rotation(p, d) * rotation(p, d);
    norm = sqrt(norm);
    T w = rotation(p, 0) / norm, x = rotation(p, 1) / norm, y = rotation(p, 2) / norm, z = rotation(p, 3) / norm;
    T r[3][3] = {{1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)},
                 {2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)},
                 {2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)}};
    T m[3][3] = {};
    for (int i = 0; i < 3; ++i)
      for (int j = 0; j < 3; ++j)
        for (int k = 0; k < 3; ++k) m[i][j] += camera(i, k) * r[k][j] * scale(p, j);
    for (int i = 0; i < 3; ++i)
      for (int j = 0; j < 3; ++j) {
        T sum = 0;
        for (int k = 0; k < 3; ++k) sum += m[i][k] * m[j][k];
        out(p, i, j) = sum;
      }
    """,
    over={"p": "count"},
)
def covariance(
    rotation: Annotated[Tensor, "count 4"], scale: Annotated[Tensor, "count 3"], camera: Annotated[Tensor, "3 3"]
) -> Annotated[Tensor, "count 3 3"]:
    """The covariance of each splatted Gaussian in the camera's frame, from a quaternion and three scales."""
    w, x, y, z = (rotation / rotation.norm(dim=1, keepdim=True)).T.contiguous()
    r = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    m = (camera @ torch.stack(r).view(3, -1)).view(3, 3, -1) * scale.T.contiguous()
    return (m[:, None] * m).sum(2).permute(2, 0, 1).contiguous()


@lib.loop(
    """
    T force[3] = {};
    for (int j = 0; j < count; ++j) {
      if (j == i) continue;
      T apart[3], squares = 0;
      for (int d = 0; d < 3; ++d) {
        apart[d] = position(i, d) - position(j, d);
        squares += apart[d] * apart[d];
      }
      if (squares >= cutoff * cutoff) continue;
      T inverse = 1 / squares, sixth = inverse * inverse * inverse;
      for (int d = 0; d < 3; ++d) force[d] += 24 * inverse * sixth * (2 * sixth - 1) * apart[d];
    }
    for (int d = 0; d < 3; ++d) out(i, d) = force[d];
    """,
    over={"i": "count"},
)
def pair_forces(position: Annotated[Tensor, "count 3"], cutoff: float) -> Annotated[Tensor, "count 3"]:
    """Lennard-Jones forces. Torch lists the close pairs with no gradient, and works on that list."""
    with torch.no_grad():
        norms = position.square().sum(1)
        close = torch.addmm(norms, position, position.T, alpha=-2) < (cutoff**2 - norms)[:, None]
        i, j = close.fill_diagonal_(False).nonzero().T
    apart = position.index_select(0, i) - position.index_select(0, j)
    inverse = 1 / apart.square().sum(1, keepdim=True)
    sixth = inverse**3
    return torch.zeros_like(position).index_add(0, i, 24 * inverse * sixth * (2 * sixth - 1) * apart)


Signals = Annotated[Tensor, "signals time"]


@lib.loop(
    """
    for (int t = 0; t < time; ++t) {
      T y = 0;
      for (int k = 0; k <= order; ++k)
        if (t - k >= 0) y += b(k) * x(n, t - k);
      for (int k = 1; k <= order; ++k)
        if (t - k >= 0) y -= a(k - 1) * out(n, t - k);
      out(n, t) = y;
    }
    """,
    over={"n": "signals"},
)
def iir(x: Signals, b: Annotated[Tensor, "order+1"], a: Annotated[Tensor, "order"]) -> Signals:
    """scipy's lfilter(b, [1, *a], x). Torch uses the FFT, which is right if the response dies out in 1,024 steps."""
    size = x.shape[1] + 1024
    response = torch.fft.rfft(b, size) / torch.fft.rfft(F.pad(a, (1, 0), value=1), size)
    return torch.fft.irfft(torch.fft.rfft(x, size) * response, size)[:, : x.shape[1]]


@lib.loop(
    """
    T top = -INFINITY, total = 0;
    for (int k = 0; k < components; ++k) {
      T score = log_weight(k);
      for (int d = 0; d < dims; ++d) {
        T z = (x(i, d) - mean(k, d)) * exp(-log_scale(k, d));
        score -= 0.5 * z * z + log_scale(k, d);
      }
      if (score > top) {
        total = total * exp(top - score) + 1;
        top = score;
      } else {
        total += exp(score - top);
      }
    }
    out(i) = top + log(total) - 0.5 * dims * log(2 * M_PI);
    """,
    over={"i": "count"},
)
def mixture(
    x: Annotated[Tensor, "count dims"],
    mean: Annotated[Tensor, "components dims"],
    log_scale: Annotated[Tensor, "components dims"],
    log_weight: Annotated[Tensor, "components"],
) -> Annotated[Tensor, "count"]:
    """The log-likelihood of each point under diagonal Gaussians. Torch expands the square into matrix products."""
    precision = (-2 * log_scale).exp()
    constant = log_weight - (log_scale + 0.5 * mean.square() * precision + 0.5 * math.log(2 * math.pi)).sum(1)
    return F.linear(
        torch.cat([x.square(), x], 1), torch.cat([-0.5 * precision, mean * precision], 1), constant
    ).logsumexp(1)


@lib.loop(
    """
    T best = INFINITY;
    int chosen = 0;
    for (int k = 0; k < clusters; ++k) {
      T squares = 0;
      for (int d = 0; d < dims; ++d) squares += (x(i, d) - centres(k, d)) * (x(i, d) - centres(k, d));
      if (squares < best) {
        best = squares;
        chosen = k;
      }
    }
    inertia() += best;
    for (int d = 0; d < dims; ++d) sums(chosen, d) += x(i, d);
    counts(chosen) += 1;
    """,
    over={"i": "count"},
    results=("inertia", "sums", "counts"),
)
def k_means(
    x: Annotated[Tensor, "count dims"], centres: Annotated[Tensor, "clusters dims"]
) -> tuple[Annotated[Tensor, ""], Annotated[Tensor, "clusters dims"], Annotated[Tensor, "clusters", torch.int64]]:
    """One step of Lloyd's algorithm: the inertia, and the sum and the number of each cluster's points."""
    with torch.no_grad():
        chosen = torch.addmm(centres.square().sum(1), x, centres.T, alpha=-2).min(1).indices
    rows = chosen[:, None].expand_as(x)
    counts = chosen.new_zeros(len(centres)).scatter_add(0, chosen, torch.ones_like(chosen))
    return (x - centres.gather(0, rows)).square().sum(), torch.zeros_like(centres).scatter_add(0, rows, x), counts


@lib.loop(
    """
    T light = 1;
    for (int s = 0; s < samples; ++s) {
      T alpha = 1 - exp(-density(r, s) * step);
      for (int c = 0; c < 3; ++c) out(r, c) += light * alpha * colour(r, s, c);
      light *= 1 - alpha;
      if (light < 1e-4) break;
    }
    """,
    over={"r": "rays"},
)
def composite(
    density: Annotated[Tensor, "rays samples"], colour: Annotated[Tensor, "rays samples 3"], step: float
) -> Annotated[Tensor, "rays 3"]:
    """Volume rendering. A ray stops once almost no light gets through."""
    depth = density * step
    light = (depth - depth.cumsum(1)).exp()
    weights = (light * (1 - (-depth).exp())).where(light >= 1e-4, 0)
    return (weights[:, None] @ colour)[:, 0]
