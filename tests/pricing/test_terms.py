"""Columns that state what is not priced, units that do not fit, and pricers that are unfinished."""

import numpy as np
import pandas as pd
import pytest
import torch
from attrs import evolve
from pricing_support import BLACK, on_reference, refusal_of
from returns.result import Success
from support import assert_same_bytes

from spectralmc import pricing
from spectralmc.pricing.inputs.contracts import from_columns, from_table
from spectralmc.tables import parse_table

PUT = {"type": "put", "spot": 36, "strike": 40, "expiry": 1, "rate": 0.06, "dividend": 0}
PUT |= {"sigma": 0.2}
ASIAN = {"payoff": "asian", "fixings": 0}


def outcomes(change):
    """Of the row as Python's columns, and as a file."""
    row, settings = PUT | change, BLACK.settings
    if row.get("payoff") == "asian":
        settings = evolve(settings, payoff="asian", box=settings.box | {"carry": (-1, 1)})
    return from_columns(settings, row), of_file(row, settings)


def of_file(row, settings=BLACK.settings):
    text = pd.DataFrame([row]).to_csv(index=False)
    return from_table(settings, parse_table(text.encode(), "in.csv", ["type"]).unwrap())


def cases(text):
    return [dict([each.strip().split("=")]) for each in text.replace("\n", ";").split(";") if each]


UNPRICED = {
    "early exercise": [
        *cases("""exercise=american;Exercise Style=A;exerciseType=Bermudan;OPT_EXER_TYP=American
            style=American;Style=A;option_style=AMER;is_american=True;American?=yes;early_exercise=1
            ExerciseStyle=2;details.exercise_style=american;option_type=American Put;amer/euro=A
            exercise=Amercian;european=False;exercise_dates=0.25 0.5
            can_exercise_early=yes;ex_type=A;exercise_rule=any time
            product=Bermudan option;exercise=non-European;contract=AMERICAN_PUT_40"""),
        {"type": "call", "dividend": 0.02, "exercise": "american"},
        {"spot": 1, "strike": 1, "american": 1},
        {"type": "call", "rate": -0.01, "exercise": "american"},
        {"type": "call", "payoff": "digital", "exercise": "american"},
    ],
    "a barrier": cases("""barrier=30;Barrier Level (USD)=30;barrier_kind=down-out;knock_out=45
        KnockIn=30;knockout=yes;KO=45;ki_level=70%;upper barrier=50;down_and_out=True;barrier2=1
        product=Down-and-Out Put;instrument_type=Barrier;option_style=one-touch;trigger=30"""),
    "a cash dividend": [
        *cases("""cash_dividend=0.5;Dividend Amount=$0.50;discrete_dividends=0.25:1 0.75:1;DPS=1
            div_amt=1;dividends=[(0.5, 1.0)];dividend_schedule=0.5/1;div1=0.4;Dividend ($)=1"""),
        *cases("expected_dividend=0.5;quarterly_dividend=0.5;dividend_dollars=1"),
        {"dividend": 0.5, "dividend_type": "cash"},
        {"dividend": 0.5, "dividend_time": 0.25},
        {"dividend_time": 0.25, "cash_dividend": 1},
    ],
    "cost of carry": cases("borrow_cost=0.02;Repo Rate=1%;foreign_rate=0.03"),
    "kind of option": cases("""product=Lookback;quanto=yes;forward_start=0.5;strike_type=floating
        digital_type=asset-or-nothing;structure=Autocallable note
        option_type=basket call;lookback=True;is_cliquet=✓"""),
    "limit on the payoff": cases("cap=30;max_payoff=5"),
    "digital": [*cases("is_digital=1;product=Binary option"), {"payoff": "digital", "payout": 10}],
    "an average": [
        *cases("asian=yes;average_type=geometric;option_style=Asian"),
        *(
            ASIAN | each
            for each in cases("averaging=geometric;n_fixings=12;past_fixings=3;fixing_freq=monthly")
        ),
    ],
    "compounded": cases("compounding=annual"),
    "unit of time": cases("expiry_unit=days"),
}

HARMLESS = [
    *cases("""exercise=european;Exercise Style=E;exercise=;style=Euro;is_american=False;american=0
        exercise_price=40;exercise=40;exercise_date=2026-06-19;exercise=2026-06-19;european=yes
        exercise_type=automatic;exercise_notes=call the client;style=growth;region=American
        underlying=American Express;instrument=American Airlines;instrument=KO put;ex=A;class=A
        barrier=;barrier=0;barrier=n/a;barrier_kind=None;knock_out=no;barrier_type=No barrier
        barrier=inf;barrier_monitoring=daily;barrier_style=continuous;rebate=0;desk=barrier
        barrier_id=7;cash_dividend=0;cash_dividend=$0.00;dividends=[];dividend_yield=0;div=Equities
        ex_dividend_date=2026-03-01;dividend_type=cash;dividend_currency=USD;quantity=10;cap=large
        market_cap=3e12;cap=3e12;floor=3;repo=pricing;borrow=0;settlement=cash;payout=10;digital=0
        product=vanilla;option_type=European put;compounding=continuous;notes=not a barrier
        next_dividend=2026-03-01;notional=1000000;expiry_unit=years;strike_type=fixed;quanto=N"""),
    *cases("security=Bank of America Put;contract=Western Digital Put;barrier_to_entry=high"),
    {"dividend": 0.05, "annual_dividend": 1.8},
    {"type": "call", "exercise": "american"},
    {"lookback": 20, "is_european": True},
    {"payoff": "european", "averaging": "geometric", "repo_rate": 0.06},
    {"rate": -0.01, "exercise": "american"},
    {"expiry": 0, "exercise": "american", "cash_dividend": 1},
    {"cash_dividend": 1, "dividend_time": 1.5},
    {"dividend": 0.03, "foreign_rate": 0.03, "dividends": 0.03},
    {"payoff": "digital", "payout": 1, "product": "binary"},
    ASIAN | {"averaging": "arithmetic", "product": "Asian option"},
]


@pytest.mark.parametrize("term", UNPRICED)
def test_a_term_that_is_not_priced_is_refused_by_its_column(term):
    for change in UNPRICED[term]:
        for outcome in outcomes(change):
            assert not isinstance(outcome, Success), change
            assert term in outcome.failure().reason, change
            assert outcome.failure().subject.rpartition("column ")[2] in change


def test_other_columns_and_harmless_rows_pass():
    refused = [c for c in HARMLESS if not all(isinstance(each, Success) for each in outcomes(c))]
    assert refused == []


@pytest.mark.parametrize(
    ("kind", "level", "change", "is_plain"),
    [
        ("down-out", 0, {}, True),
        ("UpOut", "inf", {}, True),
        ("down-and-in", 38, {}, True),
        ("UI", 36, {}, True),
        ("up-in", 39, {"type": "call", "rebate": 0}, True),
        ("down-in", 33, {"strike": 32}, True),
        ("down-out", 30, {"expiry": 0}, True),
        ("down-out", 38, {"expiry": 0}, False),
        ("down-out", 38, {}, False),
        ("down-in", 0, {}, False),
        ("down-in", 30, {}, False),
        ("up-in", 39, {}, False),
        ("up-in", 41, {"type": "call"}, False),
        ("up-in", 39, {"type": "call", "rebate": 1}, False),
        ("up-in", 39, {"type": "call"} | ASIAN, False),
        ("up-in", 1.2, {}, False),
        ("up-in", "120%", {"spot": 1.3}, False),
        ("down-in", 38, {"barrier_monitoring": "monthly"}, False),
        ("down-in", 38, {"upper_barrier": 50}, False),
    ],
)
def test_a_barrier_passes_only_where_it_leaves_a_plain_option(kind, level, change, is_plain):
    found = outcomes({"barrier": level, "barrier_type": kind} | change)
    assert [isinstance(each, Success) for each in found] == [is_plain] * 2


@pytest.mark.parametrize(
    ("timing", "is_late"),
    [
        ("ex_date=2027-01-05;expiry_date=2027-01-04", True),
        ("ex_date=2027-01-04;expiry_date=2027-01-04", False),
        ("Ex-Dividend Date=5 Jan 2027;valuation_date=2026-01-04", True),
        ("Ex-Dividend Date=4 Jan 2027;valuation_date=2026-01-04", False),
        ("ex_date=01/02/2027;expiry_date=2027-01-15", False),
        ("ex_date=2027-01-05;trade_date=2025-01-04", False),
        ("dividend_pay_date=2027-01-05;expiry_date=2027-01-04", False),
        ("ex_date=2027-01-05", False),
        ("ex_date=2027-01-05;dividend_time=1.5", True),
        ("days_to_dividend=400", True),
        ("days_to_dividend=30", False),
        ("div_t=1.5", True),
    ],
)
def test_a_cash_dividend_passes_only_if_it_is_after_the_expiry(timing, is_late):
    found = outcomes({"cash_dividend": 1} | dict(each.split("=") for each in timing.split(";")))
    assert [isinstance(each, Success) for each in found] == [is_late] * 2


def test_every_entry_names_the_row_and_prices_the_others_as_before():
    frame = pd.DataFrame(PUT | {"type": ["call", "put", "put"], "style": ["American", None, "Am"]})
    for entry in (pricing.price, pricing.analyse):
        assert "index 2, column style: 'Am'" in refusal_of(entry(BLACK, frame))
    dates = pd.to_datetime(["2026-03-01", None, None]).as_unit("ns")
    frame = frame.assign(next_dividend=dates, barrier=pd.array([None] * 3, "Float64"))
    mixed = frame.assign(model="gbm", payoff=["european", "european", "asian"])
    assert "index 2, column style" in refusal_of(pricing.simulate("mixed", mixed))
    with_it, without = (pricing.price(BLACK, x[:2]) for x in (frame, frame.drop(columns="style")))
    assert_same_bytes(on_reference(with_it), on_reference(without))


@pytest.mark.parametrize(
    "column", [[None, 30], np.array([np.nan, 30]), torch.tensor([0, 30]), [[], [30, 50]]]
)
def test_a_term_is_seen_in_any_container(column):
    outcome = from_columns(BLACK.settings, PUT | {"strike": [40, 41], "barrier": column})
    assert "index 1, column barrier" in str(outcome.failure())


def test_an_optional_column_in_capitals_is_not_ignored_in_python():
    for change in ({"Payoff": "digital"}, {"Payoff": "asian"}, {"Model": "heston"}):
        assert not isinstance(from_columns(BLACK.settings, PUT | change), Success)


def test_a_parameter_of_ones_own_model_is_no_term():
    model = pricing.sde(lambda x, dt, dw: (x.cap, {}), parameters={"cap": (0, 1)})
    settings = evolve(BLACK.settings, model=model, box={"cap": (0, 1), "expiry": (1, 1)})
    assert from_columns(settings, PUT | {"cap": 0.2}).unwrap().columns["cap"] == 0.2


def test_a_distribution_refuses_only_what_moves_the_underlying():
    for change in ({"cash_dividend": 1}, {"borrow": 0.1}, {"model": "heston"}):
        assert f"column {next(iter(change))}" in refusal_of(
            pricing.distribution(BLACK, PUT | change)
        )
    found = on_reference(pricing.distribution(BLACK, PUT | {"barrier": 30, "style": "american"}))
    assert found["deviation"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dividend": "$0.22"}, "line 2, column dividend: '$0.22' is money"),
        ({"rate": "0,05 €"}, "column rate: '0,05 €' is money"),
        ({"sigma": "\uff040.2"}, "is money"),
        ({"strike": "110%"}, "column strike: '110%' is a percentage"),
        ({"spot": "$36", "strike": "€40"}, "is not in the spot's currency"),
    ],
)
def test_a_unit_that_does_not_fit_its_column_is_refused(change, message):
    assert message in str(of_file(PUT | {"rate": 0, "sigma": 1} | change).failure())


def test_units_that_fit_are_read():
    for spot, strike, read in ("$36", "$40", 40), ("100%", "110%", 1.1), ("1", "110%", 1.1):
        row = PUT | {"spot": spot, "strike": strike, "rate": "6%", "dividend": "$0.00"}
        assert of_file(row).unwrap()[0].columns["strike"] == read


def test_an_unfinished_pricer_says_so_once_wherever_it_is_used(caplog):
    finished = evolve(BLACK, losses=np.zeros(4000, np.float32))
    for use in (
        lambda pricer: on_reference(pricing.price(pricer, PUT)),
        lambda pricer: on_reference(pricing.analyse(pricer, PUT, "price")),
        lambda pricer: on_reference(pricing.distribution(pricer, PUT)),
        pricing.Pricer.module,
    ):
        caplog.clear()
        use(finished), use(BLACK)
        assert ["after 0 of 4,000 steps" in each for each in caplog.messages] == [True]
