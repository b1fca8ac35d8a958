"""Solvers maximise F(p) = ⟨θ, p⟩ + T(p, θ) + τ·H(p), by calling an oracle again and again."""
