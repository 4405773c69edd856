"""Two-layer quasi-geostrophic flow in a periodic channel (Phillips 1954).

A fixed vertical shear feeds baroclinic waves, and surface drag drains them. In each layer

    ∂q/∂t + J(ψ, q) + U ∂q/∂x + Q_y ∂ψ/∂x = drag and hyperviscosity,
    q₁ = ∇²ψ₁ + F (ψ₂ − ψ₁),   q₂ = ∇²ψ₂ + F (ψ₁ − ψ₂).

The series is Fourier along the channel and sine across it. All units are SI.
"""

from collections.abc import Iterator

import numpy as np

LENGTH, WIDTH = 28_000e3, 6_000e3
BETA = 1.6e-11
COUPLING = 0.5 / 700e3**2  # F, for a deformation radius of 700 km
MEAN_WIND = np.array([23.0, 3.0])[:, None, None]  # upper and lower layer
DRAG = np.array([0.0, 1 / (3.5 * 86400)])[:, None, None]
TIME_STEP = 1200
QUANTUM = 2.0**-33  # of the potential vorticity, whose largest waves are 10⁵ times as large


class Channel:
    """Spectra are (layer, sine mode, wavenumber), and fields (layer, y, x)."""

    def __init__(self, rows: int, columns: int) -> None:
        self.columns = columns
        # Two thirds of the resolvable waves, so that products do not alias.
        self.k = 2 * np.pi / LENGTH * np.arange(columns // 3 + 1)
        self.l = np.pi / WIDTH * np.arange(1, 2 * rows // 3)[:, None]
        self.y = (np.arange(rows)[:, None] + 0.5) * WIDTH / rows
        self.sines, self.cosines = np.sin(self.y * self.l.T), np.cos(self.y * self.l.T)
        self.laplacian = -(self.k**2 + self.l**2)
        self.viscosity = ((self.k / self.k.max()) ** 8 + (self.l / self.l.max()) ** 8) / 21600
        shear = MEAN_WIND - MEAN_WIND[::-1]
        self.vorticity_gradient = BETA + COUPLING * shear

    def streamfunction(self, q: np.ndarray) -> np.ndarray:
        mean = (q + q[::-1]) / 2
        return mean / self.laplacian + (q - mean) / (self.laplacian - 2 * COUPLING)

    def field(self, spectrum: np.ndarray) -> np.ndarray:
        return np.fft.irfft(self.sines @ spectrum, self.columns, norm="forward")

    def gradient(self, spectrum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        across = np.fft.irfft(self.cosines @ (self.l * spectrum), self.columns, norm="forward")
        return self.field(1j * self.k * spectrum), across

    def spectrum(self, field: np.ndarray) -> np.ndarray:
        waves = np.fft.rfft(field, norm="forward")[..., : len(self.k)]
        return 2 / len(self.y) * self.sines.T @ waves

    def tendency(self, q: np.ndarray) -> np.ndarray:
        psi = self.streamfunction(q)
        (psi_x, q_x), (psi_y, q_y) = self.gradient(np.stack([psi, q]))
        advection = self.spectrum(psi_x * q_y - psi_y * q_x)
        advection += 1j * self.k * (MEAN_WIND * q + self.vorticity_gradient * psi)
        return -advection - DRAG * self.laplacian * psi - self.viscosity * q

    def run(self, seed: int, every: int) -> Iterator[np.ndarray]:
        """The streamfunction's spectrum each `every` seconds, by third-order Adams-Bashforth."""
        noise = np.random.default_rng(seed).normal(size=(2, len(self.y), self.columns))
        q = self.spectrum(1e-5 * noise)
        older = old = self.tendency(q)
        while True:
            for _ in range(every // TIME_STEP):
                new = self.tendency(q)
                q = q + TIME_STEP / 12 * (23 * new - 16 * old + 5 * older)
                older, old = old, new
            # Chaos would grow each machine's own last digits into another weather.
            q = (q / QUANTUM).round() * QUANTUM
            yield self.streamfunction(q)
