"""`tandem resume`."""

from collections.abc import Sequence

from tandem.builder.recipe import Recipe
from tandem.cli.parsing import Parser, flag_value
from tandem.cli.train import announce
from tandem.errors import UsageError
from tandem.settings.common import Settings
from tandem.storage.folder import RunFolder
from tandem.training.start import refuse_agents_folder
from tandem.training.stored_envs import locate
from tandem.training.train import follow


def main(arguments: Sequence[str]) -> None:
    parser = Parser("resume", "Continue a run from its latest checkpoint, with the settings that it had.")
    parser.add_argument("dir", metavar="DIR", help="a run's folder")
    parser.add_argument(
        "--algorithm", metavar="FILE.py:BUILD", help="your own algorithm or config, if the run used one"
    )
    parser.add_argument(
        "--env", metavar="FILE.py:MAKE", help="the run's environment, if it cannot be found or is inside DIR"
    )
    changeable = Settings.marked("resumable")
    for name in changeable:
        meaning = Settings.fields()[name].metadata["help"].replace("%", "%%")
        parser.add_argument(f"--{name.replace('_', '-')}", nargs="*", metavar="VALUE", help=meaning)
    options, others = parser.parse_known_args(arguments)
    if others:
        parser.error(f"{others[0].partition('=')[0]} is not among the settings that can change on resuming")

    folder = RunFolder(options.dir)
    about = folder.description()
    refuse_agents_folder(folder)
    recipe = Recipe.stored(about, folder.settings(), options.algorithm)
    words = {name: getattr(options, name) for name in changeable if getattr(options, name) is not None}
    changes = {name: flag_value(type(recipe.settings), name, given) for name, given in words.items()}
    env = options.env or about["env"]
    if about.get("logs") and options.env:
        parser.error("this run learns from the logs in its checkpoints, so leave --env out")
    if env is None and not about.get("logs"):
        raise UsageError(
            f"This run's environment was a Python object ({about['env_label']}), which a run does not store. "
            "Name it with --env file.py:make_env, or repeat the first call with resume=True."
        )
    if not folder.finished(changes.get("steps")):
        env = options.env or (env and locate(env, folder, about, "--env"))
        if "eval_env" not in changes and isinstance(recipe.settings.eval_env, str):
            changes["eval_env"] = locate(recipe.settings.eval_env, folder, about, "--eval-env")
    announce(follow(recipe.with_settings(**changes), env, folder.path, resume=True, always_show_scores=True))
