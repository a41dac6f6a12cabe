import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storefront.detection import output_maps
from storefront.detection.curves import fit_curve

HEIGHT = output_maps.REFERENCE_LINE_HEIGHT


def sample_arc_band(radius, start_angle, span, direction):
    """Return the points of a band on a circle, and the detector outputs that are correct for them."""
    angles, offsets = np.meshgrid(start_angle + np.linspace(0, span, 60), np.linspace(-0.2, 0.2, 3) * HEIGHT)
    angles, radii = angles.ravel(), radius + offsets.ravel()
    outputs = np.zeros((len(angles), output_maps.CHANNEL_COUNT))
    outputs[:, output_maps.DIRECTION] = -direction * np.sin(angles)
    outputs[:, output_maps.DIRECTION + 1] = direction * np.cos(angles)
    return 300 + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), outputs


@given(st.floats(50, 200), st.floats(-np.pi, np.pi), st.floats(1.5, 5), st.sampled_from([1, -1]))
def test_fitted_curve_follows_the_arc_in_reading_order(radius, start_angle, span, direction):
    points, outputs = sample_arc_band(radius, start_angle, span, direction)
    curve = fit_curve(points, outputs, straight_deviation=1).curve
    assert np.linalg.norm(curve.top - 300, axis=1) == pytest.approx(
        radius + direction * HEIGHT / 2, abs=HEIGHT / 5
    )
    assert curve.length == pytest.approx(radius * span, abs=HEIGHT)
    first_point = points[60 if direction > 0 else 119]
    assert np.linalg.norm((curve.top[0] + curve.bottom[0]) / 2 - first_point) < HEIGHT / 2


def test_two_merged_rows_are_not_a_curve():
    x, y = np.meshgrid(np.arange(0, 200, 4.0), [0, 4, 8, 24, 28, 32])
    points, outputs = np.column_stack([x.ravel(), y.ravel()]), np.zeros((x.size, output_maps.CHANNEL_COUNT))
    assert fit_curve(points, outputs, straight_deviation=y.std() / HEIGHT) is None
