"""The verifier `code`: a program is right if it passes all of its hidden tests in the sandbox."""

import ast
import math
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders import program
from jaxreflect.tasks.graders.reply import after_thinking, parse_python
from jaxreflect.tasks.graders.sandbox import SandboxConfig, require, run
from jaxreflect.tasks.problem import CodeTests, Problem, Verdict


def check(problem: Problem, sandbox: SandboxConfig, verifier: str = "code") -> None:
    target = _target(problem, verifier)
    try:
        plan = program.plan(target)
    except SyntaxError as error:
        raise UserError(f"The tests of {problem.id} are not valid Python: {error.msg}, line {error.lineno}.") from None
    if plan.only_defines and not (target.cases and target.cases.inputs):
        raise UserError(f"The tests of {problem.id} run nothing, so any program would pass. Add a call or an assert.")
    if not (plan.names or target.is_script):
        raise UserError(f"The tests of {problem.id} use nothing that a program defines. Make them call its function.")
    require(sandbox)


def grade_with_cost(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    """The verifier `code_cost`. A right program that executes `n` lines over all tests gets `1 + 1 / log2(2 + n)`."""
    return grade(text, problem, sandbox, counts_lines=True)


def grade(text: str, problem: Problem, sandbox: SandboxConfig, counts_lines: bool = False) -> Verdict:
    require(sandbox)
    target = _target(problem)
    plan = program.plan(target)
    code = program.find_code(after_thinking(text), plan.names)
    if not code.strip():
        return Verdict(0.0, "The reply has no code. Write the program in a ```python block.")
    try:
        sources = program.assemble(code, target.prefix, plan.preamble)
        answer = ast.unparse(parse_python(sources[-1]))
    except SyntaxError as error:
        return Verdict(0.0, f"The code is not valid Python: {error.msg}{_quote(error.text or '')}.")
    except (RecursionError, ValueError):  # It compiles, but is too deep or has too long a number to be written out.
        answer = code
    report = run(program.job(target, sources) | {"counts_lines": counts_lines}, sandbox)
    if "broken" in report:
        return Verdict(None, answer=answer, error=f"The tests of {problem.id} cannot run: {report['broken']}.")
    if report.get("failures") == [] and counts_lines:
        lines = report["lines"]
        feedback = f"Correct. The program passed all the tests, and executed {lines} lines."
        return Verdict(1 + 1 / math.log2(2 + lines), feedback, answer, rewards={"lines": lines})
    if report.get("failures") == []:
        return Verdict(1.0, "Correct. The program passed all the tests.", answer)
    return Verdict(0.0, _feedback(report, sources[-1], target, sandbox), answer)


def _target(problem: Problem, verifier: str = "code") -> CodeTests:
    if not isinstance(problem.target, CodeTests):
        raise UserError(
            f"{problem.id} has no tests, which the verifier {verifier!r} needs. "
            'Give them in a column \'tests\', as [{"input": "...", "output": "..."}] or as assert statements, '
            "or choose another verifier."
        )
    if problem.target.fault:
        raise UserError(problem.target.fault)
    return problem.target


def _feedback(report: dict[str, Any], source: str, target: CodeTests, sandbox: SandboxConfig) -> str:
    if "stopped" in report:
        return {
            "time": f"The program did not finish within {sandbox.seconds:g} seconds.",
            "memory": f"The program ran out of memory. It may use {sandbox.memory_mb} MiB.",
            "output": f"The program printed more than {sandbox.output_kb} KiB.",
            "exit": "The program exited or crashed before the tests were over.",
        }[report["stopped"]]
    if "missing" in report:
        return f"The program does not define {', '.join(report['missing'])}."
    first = report["failures"][0]
    line = dict(enumerate(source.split("\n"), 1)).get(first.get("line"), "")
    raised = f"raised {first.get('raised', 'an error')}{_quote(line)}"
    if first["test"] == 0:
        return f"Before any test, the program {raised}: {first['message']}"
    tests = len(target.tests)
    if target.cases and first.get("stops"):
        count = f"The program passed the first {first['test'] - 1} of {tests + len(target.cases.inputs)} tests. "
    else:
        count = f"The program passed {tests - len(report['failures'])} of {tests} tests. " if tests > 1 else ""
    # The message of an exception is left out, since it may quote a hidden test's input.
    return f"{count}In a test, it {raised if 'raised' in first else 'gave a wrong result'}."


def _quote(line: str) -> str:
    return f" at `{line.strip()[:120]}`" if line.strip() else ""
