"""Tokens and flags mean what they do to rocFFT, and a printed command repeats its case."""

import shlex

import pytest

from fusefft.checks import tokens
from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import TransformKind
from fusefft.checks.operands import storages
from fusefft.checks.transform import BrickSpec, LayoutSpec, Precision, TransformSpec
from fusefft.checks.verify import runner, suite
from fusefft.cli import problem_flags
from fusefft.cli.main import parser

PADDED = (
    "real_forward_len_8192_single_ip_batch_65537_istride_1_R_ostride_1_HI_idist_8194_odist_4097"
    "_ioffset_0_0_ooffset_0_0"
)


PARSER = parser()


def from_flags(text):
    return problem_flags.described(PARSER.parse_args(shlex.split(text)))


def test_an_in_place_real_transform_is_padded():
    assert tokens.spell(from_flags("verify --length 8192 -t 2 -b 65537")) == PADDED
    assert tokens.spell(tokens.parse(PADDED)) == PADDED


def test_every_word():
    token = (
        "complex_inverse_len_4_6_double_op_batch_2_istride_20_3_CP_ostride_1_4_CI_idist_99"
        "_odist_24_ioffset_1_2_ooffset_3_3_CB_scale_multigpu_2_autoallocation_off"
    )
    source, target = LayoutSpec((20, 3), 99, (1, 2), planar=True), LayoutSpec((1, 4), 24, (3, 3))
    assert tokens.parse(token) == TransformSpec(
        TransformKind.INVERSE, (4, 6), Precision.DOUBLE, 2, False, source, target, 0.1239, True, 2
    )


def test_fields():
    token = (
        "complex_forward_len_8_single_op_batch_2_ifield_brick_lower_0_0_upper_2_3_stride_3_1_dev_0"
        "_brick_lower_0_3_upper_2_8_stride_1_2_rank_1_dev_1_ostride_1_CI"
    )
    boxes = BrickSpec((0, 0), (2, 3), (3, 1), 0), BrickSpec((0, 3), (2, 8), (1, 2), 1)
    assert tokens.parse(token).source.boxes == boxes
    assert tokens.parse(tokens.spell(tokens.parse(token))).source.boxes == boxes


@pytest.mark.parametrize("name", ["3", "real_inverse", "real-inverse", "c2r"])
def test_types_have_names(name):
    transform = from_flags(f"bench --length 4 10 -t {name} -o --itype hermitian_planar")
    assert transform == TransformSpec(
        TransformKind.REAL_INVERSE, (4, 10), source=LayoutSpec(planar=True)
    )
    assert transform.shape(output=False) == (1, 4, 6)


def test_a_printed_command_gives_the_same_case():
    odd_scale = TransformSpec(TransformKind.FORWARD, (8,), scale=-1e-3)
    for case in [*suite.cases("standard", list(suite.FAMILIES), 1)[::7], odd_scale]:
        again = from_flags(runner.repeating_command(case, "cpu", 1).removeprefix("fusefft"))
        assert again.is_rescaled == case.is_rescaled
        for name in ("kind", "lengths", "precision", "in_place", "scale", "callbacks", "devices"):
            assert getattr(again, name) == getattr(case, name)
        for output in (False, True):
            assert storages(again, output) == storages(case, output)


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        ("", "expected a kind of transform"),
        ("complex_forward_len_single_op_batch_1", "expected a number, but found 'single'"),
        ("complex_forward_len_8_single_op_batch", "found its end"),
        (f"complex_forward_len_{'9' * 5000}_single_op_batch_1", "expected a number"),
        (f"complex_forward_len_{2**20}_{2**21}_single_op_batch_1", "at most 1099511627776 values"),
        (f"complex_forward_len{'_1' * 63}_single_op_batch_1", "at most 62 lengths"),
        ("complex_forward_len_8_single_op_batch_1_multigpu_99999999", "at most 1024 devices"),
        (
            "complex_forward_len_8_single_op_batch_1_ifield_brick_lower_0_5_upper_1_3_stride_5_1_dev_0",
            "is past its upper one",
        ),
        ("complex_forward_len_8_single_op_batch_1_ostored_int16", "cannot hold integers"),
        ("complex_forward_len_8_single_ip_batch_1_istored_int16", "the same type"),
        ("complex_forward_len_8_half_ip_batch_1_scale_autoscale", "does not go with"),
        ("dct1_len_1_single_op_batch_1", "at least 2 points"),
        ("convolution_len_8_single_op_batch_1_multigpu_2", "one device"),
        ("complex_forward_len_0_single_op_batch_1", "at least 1"),
        ("complex_forward_len_8_single_op_batch_1_istride_1_1_CI", "2 strides for 1 lengths"),
        ("complex_forward_len_8_single_op_batch_1_istride_1_R", "cannot have the type R"),
        ("real_forward_len_8_single_op_batch_1_istride_1_CP", "cannot be planar"),
        ("complex_forward_len_8_single_ip_batch_1_istride_1_CP", "both sides must be planar"),
        ("complex_forward_len_8_single_op_batch_1_ioffset_1_2_3", "at most two offsets"),
        ("complex_forward_len_8_single_op_batch_1_fast", "found 'fast'"),
        (
            "complex_forward_len_8_single_op_batch_1_ifield_brick_lower_0_0_upper_1_8_stride_1_dev_0",
            "must have 2 entries",
        ),
    ],
    ids=lambda text: text[-30:],
)
def test_a_bad_token_names_its_fault(token, cause):
    with pytest.raises(WrongCallError, match=cause):
        tokens.parse(token)
