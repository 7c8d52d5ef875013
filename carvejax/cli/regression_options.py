"""The options of the commands that fit a regression."""

import argparse
from pathlib import Path
from typing import Any

from carvejax.cli import options

_COLUMN_LIST = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
_PENALTY_RULES = ("theory", "cv", "cv_1se")
MODEL_OPTIONS = ("family", "sigma", "intercept", "ties")
LASSO_OPTIONS = (
    *("penalty", "standardize", "method", "recipe", "l1_ratio", "positive", "screen", "randomization"),
)
"""With `MODEL_OPTIONS`, those that `lasso` and `simulate` forward under the same names."""


def _parse_penalty(text: str) -> str | float:
    rule = text.lower().replace("-", "_")
    try:
        return rule if rule in _PENALTY_RULES else options.parse_positive_number(text)
    except argparse.ArgumentTypeError:
        raise argparse.ArgumentTypeError(
            f"must be theory, cv, cv_1se or a number above 0; got {text!r}"
        ) from None


def _parse_trials(text: str) -> str | int:
    return options.parse_count(text) if text.isdecimal() else text


def add_table_options(
    parser: options.Parser, with_several_responses: bool = False, with_formula: bool = False
) -> Any:
    """Add the options of a regression table, and return `add_argument` of their group."""
    table = parser.add_argument("table", type=options.InputPath, help=options.TABLE_HELP)
    group = parser.add_argument_group("columns")
    add_argument: Any = group.add_argument
    settings: dict[str, Any] = {"metavar": "COLUMN", "nargs": 1}
    event_help = "for cox: 1 or yes for an event, 0 or no for censoring"
    if with_several_responses:
        # In `--response y table.csv` the option reads both values, and the parser takes the table from them.
        table.required = False
        settings |= {"nargs": "+", "action": options.ExtendColumns}
        event_help += "; one column, or one for each response"
    add_exclusive: Any = group.add_mutually_exclusive_group(required=True).add_argument
    add_exclusive("--response", help="the outcome; for cox, the time", **settings)
    if with_formula:
        add_exclusive(
            "--formula", help='in place of --response, such as "y ~ C(site) + bs(age, df=4) + dose"'
        )
    add_argument("--event", help=event_help, **settings)
    add_argument("--censored", help="for cox, in place of --event: 1 or yes for censoring", **settings)
    add_argument(
        "--event-label",
        metavar="VALUE",
        help="the event in a binomial response or in --event, if not 1, yes, case, dead or the like",
    )
    add_argument("--offset", metavar="COLUMN", help="added to the linear predictor, such as log exposure")
    add_argument("--predictors", help="use only these", **_COLUMN_LIST)
    add_argument("--drop", help="leave these out", **_COLUMN_LIST)
    add_argument("--keep", help="always in the model, unpenalised", **_COLUMN_LIST)
    add_argument(
        "--penalty-weights", action=options.StoreKeyValuePairs, nargs="+", default={}, metavar="COLUMN=WEIGHT"
    )
    add_argument("--categorical", help="labels, even if they are numbers", **_COLUMN_LIST)
    add_argument(
        "--missing", choices=("raise", "drop"), default="raise", help="drop: leave out incomplete rows"
    )
    options.add_reading_options(parser)
    return add_argument


def add_data_options(parser: options.Parser, is_lasso: bool) -> None:
    """Add the options of the table, its roles and the pilot."""
    add_argument = add_table_options(parser, with_several_responses=is_lasso, with_formula=True)
    add_argument(
        "--groups", metavar="COLUMN", help="rows of a group stay together; errors are cluster-robust"
    )
    add_argument("--weights", metavar="COLUMN", help="sampling or precision weights; 0 leaves a row out")
    add_argument(
        "--trials",
        type=_parse_trials,
        metavar="COLUMN",
        help="for binomial: the trials of each row, or one number; the response counts the successes",
    )
    add_argument("--strata", metavar="COLUMN", help="for cox: each stratum has its own baseline hazard")
    add_argument("--entry", metavar="COLUMN", help="for cox: the time at which a row starts to be at risk")
    group = parser.add_argument_group("the pilot")
    add_split_options(group, with_randomization=is_lasso)(
        "--pilot-column", metavar="COLUMN", help="1, yes or pilot on the rows that select"
    )
    group.add_argument(
        "--seed", type=options.parse_seed, default=0, help="for all that is random (default: 0)"
    )
    group.add_argument(
        "--splits",
        type=options.parse_count,
        metavar="N",
        help="combine N random splits, such as 50, into family-wise p-values and intervals",
    )


def add_split_options(group: Any, with_randomization: bool = True) -> Any:
    """Add --pilot and --randomization, and return `add_argument` of their mutually exclusive group."""
    add_exclusive = group.add_mutually_exclusive_group().add_argument
    options.add_pilot_option(add_exclusive)
    if with_randomization:
        add_exclusive(
            "--randomization",
            type=options.parse_positive_number,
            metavar="RATIO",
            help="add noise instead of splitting",
        )
    return add_exclusive


def add_model_options(parser: options.Parser) -> None:
    add_argument = parser.add_argument_group("model").add_argument
    add_argument(
        "--family", type=str.lower, choices=("gaussian", "binomial", "poisson", "cox"), default="gaussian"
    )
    add_argument("--ties", choices=("efron", "breslow"), default="efron", help="tied times in a Cox model")
    add_argument(
        "--sigma",
        type=options.parse_positive_number,
        help="the Gaussian error's standard deviation, if known",
    )
    add_argument("--no-intercept", dest="intercept", action="store_false")


def add_penalty_option(add_argument: Any, help_prefix: str = "") -> None:
    help_text = f"{help_prefix}theory (default), cv, cv_1se, or scikit-learn's alpha"
    add_argument("--penalty", type=_parse_penalty, default="theory", help=help_text)


def add_lasso_options(parser: options.Parser) -> Any:
    """Add `LASSO_OPTIONS` but --randomization, and return `add_argument` of their group."""
    add_argument = parser.add_argument_group("selection").add_argument
    add_penalty_option(add_argument)
    add_argument(
        "--no-standardize", dest="standardize", action="store_false", help="penalise in the data's units"
    )
    add_argument("--method", type=str.lower, choices=("ep", "barrier", "qmc", "bivariate"), default="ep")
    add_argument("--recipe", choices=("robust", "paper"), default="robust", help="how the noise is estimated")
    add_argument(
        "--l1-ratio",
        type=options.parse_positive_number,
        default=1.0,
        metavar="RATIO",
        help="below 1, the elastic net",
    )
    add_argument("--positive", action="store_true", help="select only non-negative coefficients")
    add_argument(
        "--screen",
        type=options.parse_count,
        metavar="K",
        help="select K columns by marginal screening instead",
    )
    return add_argument


def add_reporting_options(parser: options.Parser) -> None:
    add_argument = parser.add_argument_group("what is reported").add_argument
    add_argument(
        "--target",
        choices=("selected", "full"),
        help="coefficients of the selected model, or of the model with every column (default: selected; with "
        "--splits, full if there are enough rows)",
    )
    add_argument(
        "--null",
        type=options.parse_number,
        default=0.0,
        help="the coefficient that p-values test (default: 0)",
    )
    add_argument("--alternative", choices=("two-sided", "greater", "less"), default="two-sided")
    add_argument(
        "--adjust", type=str.lower, choices=("holm", "bh"), help="add p-values adjusted across the selection"
    )
    add_argument("--exponentiate", action="store_true", help="show odds, rate or hazard ratios")
    add_argument(
        "--contrast",
        action=options.AppendKeyValuePairs,
        nargs="+",
        metavar="NAME=WEIGHT",
        help="add a row for this sum; repeat it for more rows; for one response only",
    )
    add_argument("--terms-out", type=Path, metavar="FILE", help="write the joint test of each selected term")
    add_argument = parser.add_argument_group("prediction").add_argument
    add_argument("--predict", type=options.InputPath, metavar="TABLE", help="predict this table's rows")
    add_argument("--predict-sheet", metavar="SHEET", help="its sheet, if it is a workbook")
    add_argument("--predictions-out", type=Path, metavar="FILE", help="write the predictions")
    add_argument(
        "--predict-scale",
        choices=("response", "link"),
        default="response",
        help="a mean, probability or hazard ratio (default), or the linear predictor",
    )
    options.add_output_options(parser)
    add_argument = parser.add_argument_group("the plot").add_argument
    add_argument(
        "--plot-most",
        dest="most",
        type=options.parse_count,
        default=60,
        metavar="K",
        help="draw the K most significant effects (default: 60)",
    )
    add_argument(
        "--plot-per-unit",
        dest="per_sd",
        action="store_false",
        help="draw coefficients in the data's units, not per standard deviation",
    )
    add_argument(
        "--plot-carved-only", dest="baselines", action="store_false", help="omit naive and split intervals"
    )


def get_summary_options(args: argparse.Namespace) -> dict[str, Any]:
    return options.get_values(args, "level", "null", "alternative", "exponentiate", "adjust")


def get_plot_options(args: argparse.Namespace) -> dict[str, Any]:
    return options.get_values(args, "exponentiate", "most", "per_sd", "baselines")
