"""The Transformer and its variants as their papers write them: one sentence, head and pair of tokens at a time."""

import math

import torch


def wave(position, width):
    angles = [position / 10000 ** (i // 2 * 2 / width) for i in range(width)]
    return torch.tensor([math.cos(a) if i % 2 else math.sin(a) for i, a in enumerate(angles)], dtype=torch.float64)


def rotated(x, position, base):
    """Su et al., 2021, equation 15."""
    blocks = []
    for i in range(len(x) // 2):
        angle = position * base ** (-2 * i / len(x))
        blocks.append(x.new_tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]))
    return torch.block_diag(*blocks) @ x


def bucket(distance, variant, causal):
    count = variant.buckets if causal else variant.buckets // 2
    exact, far = count // 2, abs(distance)
    if far >= exact:
        far = min(count - 1, exact + int(math.log(far / exact, variant.max_distance / exact) * (count - exact)))
    return far + count * (distance > 0)


class Paper:
    def __init__(self, config, weights):
        self.config, self.has, self.w = config, config.variants, weights
        self.pondered = 0.0

    def __call__(self, source, decoder_input):
        return self.stack("decoder", decoder_input, self.stack("encoder", source, None))

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def norm(self, name, x):
        centred = x if "rms_norm" in self.has else x - x.mean(1, keepdim=True)
        scaled = centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt() * self.w[f"{name}.weight"]
        return scaled if "rms_norm" in self.has else scaled + self.w[f"{name}.bias"]

    def ffn(self, name, x):
        w = {key.removeprefix(f"{name}."): value for key, value in self.w.items()}
        if "swiglu" in self.has:  # Shazeer, 2020, equation 6
            return (x @ w["gate"].T * (x @ w["gate"].T).sigmoid() * (x @ w["value"].T)) @ w["output"].T
        if "gated" in self.has:  # Shazeer, 2020, equation 6, as ReGLU
            gate, value = w["gate_value"].chunk(2)
            return ((x @ gate.T).relu() * (x @ value.T)) @ w["output"].T
        return (x @ w["w1"].T + w["b1"]).relu() @ w["w2"].T + w["b2"]

    def heads(self, name, kind, depth, x, memory):
        """Each head's output."""
        counts = getattr(self.has.get("pruned"), kind, ())
        count, (dk, dv) = counts[depth] if counts else self.config.heads, self.config.head_widths
        if not count:
            return []
        groups = (self.has["grouped_query"].groups or count // 2) if "grouped_query" in self.has else count
        if kind == "cross":
            q, kv = self.linear(f"{name}.query", x), self.linear(f"{name}.key_value", memory)
        else:
            q, kv = self.linear(f"{name}.query_key_value", x).tensor_split([count * dk], 1)
        k, v = (part.chunk(groups, 1) for part in kv.split([groups * dk, groups * dv], 1))
        shared = [h * groups // count for h in range(count)]
        return [self.head(name, kind, h, q.chunk(count, 1)[h], k[g], v[g]) for h, g in enumerate(shared)]

    def head(self, name, kind, h, q, k, v):
        own, outputs = kind != "cross", []
        if own and "rotary" in self.has:
            q, k = ([rotated(row, i, self.has["rotary"].base) for i, row in enumerate(each)] for each in (q, k))
        for i, query in enumerate(q):
            scores, values = [], []
            for j, (key, value) in enumerate(zip(k, v, strict=True)):
                if (kind == "decoder" and j > i) or (own and abs(i - j) > (self.config.window or math.inf)):
                    continue
                if own and "relative_positions" in self.has:  # Shaw et al., 2018, equations 3 and 4
                    clip = self.has["relative_positions"].clip
                    row = max(-clip, min(clip, j - i)) + clip
                    key = key + self.w[f"{name}.scoring.key_table"][row]
                    value = value + self.w[f"{name}.scoring.value_table"][row]
                if "additive" in self.has:  # Bahdanau et al., 2015, appendix A.1.2
                    scores.append(self.w[f"{name}.scoring.vectors"].split(len(key))[h] @ (query + key).tanh())
                else:
                    scores.append(query @ key / (1 if "unscaled" in self.has else math.sqrt(len(key))))
                if own and "relative_bias" in self.has:  # Raffel et al., 2020, section 2.1
                    row = bucket(j - i, self.has["relative_bias"], kind == "decoder")
                    scores[-1] = scores[-1] + self.w[f"{kind}.distance_table"][row, h]
                values.append(value)
            outputs.append(torch.stack(scores).softmax(0) @ torch.stack(values))
        return torch.stack(outputs)

    def attention(self, name, kind, depth, y, memory):
        if kind == "decoder" and "average_attention" in self.has:  # Zhang et al., 2018, equations 1 and 2
            g = torch.stack([y[: j + 1].mean(0) for j in range(len(y))])
            g = self.ffn(f"{name}.feed_forward", g) if self.has["average_attention"].ffn else g
            i, f = self.linear(f"{name}.gates", torch.cat([y, g], 1)).sigmoid().chunk(2, 1)
            return i * y + f * g
        heads = self.heads(name, kind, depth, y, memory)
        return self.linear(f"{name}.output", torch.cat(heads, 1)) if heads else self.w[f"{name}.bias"]

    def block(self, name, stack, depth, x, memory):
        def before(part, x):
            return self.norm(f"{part}_norm", x) if self.config.norm == "pre" else x

        def after(part, x):
            return x if self.config.norm == "pre" else self.norm(f"{part}_norm", x)

        ffn, parts = f"{name}.feed_forward", [(f"{name}.self_attention", stack), (f"{name}.cross_attention", "cross")]
        parts = parts[: 1 if stack == "encoder" else 2]
        for part, kind in parts[:-1] if "weighted" in self.has else parts:
            x = after(part, x + self.attention(part, kind, depth, before(part, x), memory))
        if "weighted" not in self.has:
            return after(ffn, x + self.ffn(ffn, before(ffn, x)))

        (part, kind), total = parts[-1], 0  # Ahmed et al., 2017, equations 5 to 7
        kappa, alpha = self.w[f"{part}.output.kappa_logits"].softmax(0), self.w[f"{name}.alpha_logits"].softmax(0)
        projections = (self.w[f"{part}.output.weight"] * len(kappa) ** 2).chunk(len(kappa), 1)
        for i, head in enumerate(self.heads(part, kind, depth, before(part, x), memory)):
            branch = after(part, x + kappa[i] * head @ projections[i].T + self.w[f"{part}.output.bias"])
            total = total + alpha[i] * (branch + self.ffn(ffn, before(ffn, branch)))
        return after(ffn, total)

    def stack(self, name, tokens, memory):
        width, layers = self.config.width, getattr(self.config, f"{name}_layers")
        waves = torch.stack([wave(i, width) for i in range(len(tokens))])
        x = self.w["embedding"][tokens] * math.sqrt(width)
        if self.config.positions == "learned":
            table = self.w[f"{name}_inputs.positions"]
            x = x + torch.stack([table[min(i, len(table) - 1)] for i in range(len(tokens))])
        elif self.config.positions == "sinusoidal":
            x = x + waves
        if "universal" in self.has:  # Dehghani et al., 2018, equations 4 to 7
            steps = []
            for t in range(1, layers + 1):
                given = x + waves + wave(t, width)
                x = self.block(f"{name}.block", name, 0, given, memory)
                steps.append((given, x))
            if self.has["universal"].halting:
                x = torch.stack([self.halted(name, [(a[i], b[i]) for a, b in steps]) for i in range(len(x))])
        else:
            for depth in range(layers):
                x = self.block(f"{name}.{depth}", name, depth, x, memory)
        return self.norm(f"{name}_norm", x) if self.config.norm == "pre" else x

    def halted(self, name, steps):
        """One token's output, by that paper's appendix C."""
        total = output = 0
        for n, (given, state) in enumerate(steps, 1):
            p = (given @ self.w[f"{name}.halting_weight"] + self.w[f"{name}.halting_bias"][0]).sigmoid()
            if total + p > 0.99 or n == len(steps):
                self.pondered = self.pondered + n + (1 - total)
                return state * (1 - total) + output * total
            total, output = total + p, state * p + output * (1 - p)
        raise AssertionError
