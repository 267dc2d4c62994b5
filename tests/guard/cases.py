"""The configs that the guard records. Between them they take each branch that an option switches."""

from jaxreflect.methods.registry import METHODS
from jaxreflect.options import former_defaults
from tests.guard.scripted import NAMES

TEACHER = "teacher=model teacher_model=lab-teacher"
CRITIC = "critic_tokens=16 critic_model=lab-teacher critic_prompt={reference}.{response}.Criticise."
VIEWS = "reference,right_sibling,stored_success,wrong_sibling,feedback,advice,skill,labels,nothing"

# Each is a method and its keys. A key without a dot is the method's, and a value with a comma is a list.
VARIANTS = f"""
grpo replay=buffer success_share=0.5 buffer_size=24 reuse=0.5
grpo replay=buffer replay_from=earlier
grpo replay=buffer reward=majority
grpo replay=buffer refills=1 kl_weight=0.1 kl_enters=reward
grpo replay=successes replayed=1 successes_kept=2 expert_below=2
grpo replay=successes replay_from=earlier overlong_share=0.5 kl_weight=0.1 kl_enters=reward brevity_weight=0.3
grpo refills=2
grpo refills=1 budget=knapsack replay=successes
grpo refills=1 reward=majority
grpo overlong_share=0.6 rollout.cut_off=grade
grpo kl_weight=0.1 kl_enters=reward rollout.temperature=0.7
grpo budget=knapsack most_samples=6
grpo budget=knapsack reward=cross_vote
grpo brevity_weight=0.3 cues=add,max cue_limits=0,1
grpo advantage_scale=batch leave_one_out=True advantage_shift=0.1 advantage_cap=0.8 objective=reinforce
grpo reward=majority soft_majority=True
grpo reward=majority min_share=0.6 votes_on=whole
grpo reward=cross_vote paraphrase_column=None
grpo reward=soft_votes min_votes=2 weighs_problems=False
grpo reward=soft_votes min_votes=2 replay=buffer
grpo reward=consistency pooling=linear most_steps=1
grpo reward=consistency cue_turn=None min_consistency=0
grpo reward=reference rater=frozen fading=0.5 length_weight=0.1
grpo reward=reference rater=periodic rater_refresh=2 min_spread=0.1
grpo rollout.lag=1 kl_weight=0.1
grpo eval.retry_prompt=Again.
sft trained_turns=last aggregation=fixed_length
laser replay=successes replayed=1
laser replay=buffer refills=1
laser reward=majority score_constant=-25 min_score_spread=0
laser expert_below=2 overlong_share=0.5 mix=0
mdpo replay=buffer shrink_steps=3
rlep replay_from=earlier
rlep refills=1 budget=knapsack
rloop replay=successes tuning_rate=0.5 tuning_rows=4
rloop reward=majority
star rationalises=False growth=2
trace error_spans=reverse hold_steps=3
trace key_spans=off error_spans=reverse replaces_policy=False hold_steps=None
trace annotator=self error_spans=reverse hold_steps=3
trace annotator=model annotator_model=lab-teacher error_spans=reverse
trace annotator=reference error_spans=reverse coverage=0.5
trace annotator=random
trace annotator=all
trace positions=all error_spans=forward
trace positions=random error_spans=forward
trace enters=advantage support=sampled vocabulary_clip=None error_spans=reverse
trace enters=weight error_spans=reverse rise_steps=2 hold_steps=2
trace rise_steps=3 hold_steps=3
trace distill_weight=0
trace reward_weight=0 hold_steps=None error_spans=reverse
trace reward_weight=0.5 replay=buffer
trace replay=successes replayed=1 refills=1 hold_steps=4
trace reward=majority annotator=random
trace rollout.lag=1
self_distillation teacher_sees=right_sibling, keep_thinking=False responses=wrong
self_distillation teacher_sees=stored_success, stored_successes=1 stored_problems=3
self_distillation teacher_sees=wrong_sibling, responses=right
self_distillation teacher_sees=feedback, feedback_characters=8
self_distillation teacher_sees=advice, coach=teacher teacher=periodic coach_tag=None
self_distillation teacher_sees=advice, coach=model coach_model=lab-teacher
self_distillation teacher_sees=right_sibling,advice coach=teacher {TEACHER}
self_distillation teacher_sees=skill, skills=fox,oak,Take skill_count=2
self_distillation teacher_sees=labels, annotator=verifier
self_distillation teacher_sees=nothing, {TEACHER} kl_weight=0.1
self_distillation teacher_sees={VIEWS} sees_all=True
self_distillation solution_prompt=None teacher=average
self_distillation enters=advantage support=sampled rise_steps=2
self_distillation enters=weight hold_steps=1 annotator=random
self_distillation replaces_policy=True hold_steps=1 future_cost=sum ratio_cap=2
self_distillation replay=successes replayed=1 expert_below=2 overlong_share=0.5
self_distillation replay=buffer budget=knapsack
self_distillation reward=reference
self_distillation reward=majority teacher_sees=right_sibling,advice
self_distillation reward=cross_vote teacher_sees=right_sibling,
opsd responses=wrong
rlcsd teacher_sees=reference, wrong_siblings=1 contrast_scale=1 selected_weight=0.5
rlcsd teacher_sees=right_sibling,feedback sees_all=True {TEACHER} hold_steps=1
rlcsd annotator=random replay=successes replayed=1
rlcsd distill_weight=0
drift distill_only_steps=0 annotator=random
drift distill_only_steps=3 rise_steps=2
drift hold_steps=2 replaces_policy=False
drift distill_weight=0
drift replay=successes replayed=1 refills=1
drift replay=buffer reward=majority
reflect_retry_reward reflect=False
reflect_retry_reward first_attempts=2 partial_credit=True brevity_weight=0.2
erl distils=paper memory=paper grading.success=1
erl reflects_on=all memory=off
r3l turns=3
r3l turns=2 gain=1 brevity_weight=0.2
critique_grpo critique=verdict refines=always places=2
critique_grpo critique=answer entropy_weight=0
critique_grpo critique=written {CRITIC}
sage levels_from=history
sage levels_from=history levels=1 min_accuracy=0.9
expo explanations=right hold_steps=1
expo explanation_end=None
score pays_back=True kl_weight=0
score first_stage_steps=0 first_turn_kl=0
srpo reward_follows=code length_follows=paper
srpo min_accuracy=0.3 max_accuracy=0.7
reflexicoder pay_right_first=True
svr_r1 trains=last rounds=2
sdrl pairs=random debated_share=1 debate_size=2
arlcp thinking_end=None
lab_agents:grpo replay=buffer refills=1
lab_agents:grpo budget=knapsack kl_weight=0.1
lab_agents:erl distils=paper reflects_on=all
lab_agents:sdpo hold_steps=None
lab_agents:drift distill_only_steps=2
gigpo rollout.history=1
gigpo standardises=True mean_over=turns
starpo_s kept_share=0.5 entropy_weight=0 refills=1
starpo_s replay=buffer
lamer rollout.history=1
lamer returns=paper remembered=1
mr_search attempts=2 discount=0.5
pivoarl attempts=2 across=1
igpo gains=log discount=0.5
retroagent reflection_weight=0.5 lessons_kept=3 min_similarity=0
retroagent intrinsic_weight=0
reflexion remembered=1
spiral rollout.history=None
erl_heuristics ranking=model shown=1 admission=novel eviction=lowest store_size=6
meta_reflection evidence=failures evidence_shown=1 helper_model=puzzles-teacher
abo example_prompt={{instruction}}.{{problem}} note_tokens=400
epo_safe plan_prompt=Advise. flags=episode false_alarms=0.5
derived_prompts graded=example responder_model=puzzles-teacher kl_weight=0
param_mem shown=1 solver_model=puzzles-teacher
grpo entropy_bonus_weight=0.01 high_entropy_share=0.2
grpo curriculum.score=progress
lab_agents:grpo replay=successes replayed=1
lab_agents:sft trained_turns=all
lab_agents:demo_regularised kl_enters=loss
lab_agents:polychromic_ppo vine_states=1
early_experience learns=reflection
s2r credits=process
masa gate_from=1
rapo counted_by=judge count_prompt={{response}}Score.
icpi predictor=model predict_tries=1 rollout.max_turns=2 predict_prompt={{examples}}.{{query}}Advise.
""".strip().split("\n")

# The methods whose defaults have been corrected. Each case that they had then is also run with the former defaults,
# and must give the record that it had then, which is never written again.
CORRECTED = ("covo", "drift", "dro_r3", "erl", "failed_opd", "replay_buffer", "retroagent", "sage", "score", "srt")
FORMERLY = " formerly"
# Those that came with the corrections, and so have no former record.
LATER = """
covo curiosity_weight=0.5 refills=1
covo cue_turn=None advantage_scale=none overlong_share=0.5
grpo kl_weight=0.1 kl_enters=reward penalty_estimator=k3
retroagent contrast_prompt={actions}{verdict}{transcript}
sage levels_from=history min_accuracy=0.3 max_accuracy=0.4
retroagent lessons_shown=1 min_similarity=0
score cycles=3 second_stage_steps=2
""".strip().split("\n")

# The refusals that need several keys, or a trainer. `record.switches` tries each single key.
REFUSED = f"""
grpo reward=majority expert_below=1
grpo reward=majority replay=successes
grpo reward=majority replay=buffer replay_from=earlier
grpo reward=reference budget=knapsack
grpo reward=reference replay=buffer success_share=0.5
grpo reward=reference brevity_weight=0.1
grpo reward=soft_votes overlong_share=0.1
grpo reward=soft_votes kl_weight=0.1 kl_enters=reward
grpo reward=soft_votes budget=knapsack
grpo reward=soft_votes min_votes=9
grpo reward=majority rollout.group_size=1
grpo reward=majority rollout.temperature=0
grpo reward=cross_vote paraphrase_column=missing
grpo refills=1 expert_below=1
grpo replay_from=earlier
grpo replay=successes replayed=3 successes_kept=2
grpo budget=knapsack rollout.group_size=2
grpo objective=reinforce ratio=geometric
grpo objective=capped dual_clip=3
grpo objective=masked sampler_cap=2 sampler_rejects=True
grpo brevity_weight=0.1 cue_limits=1,
grpo expert_below=1 rollout.max_new_tokens=4 rollout.max_prompt_tokens=64
grpo rollout.lag=1 budget=knapsack
grpo rollout.lag=1 reward=cross_vote
lab_agents:grpo env.name=tictactoe
laser score_token=fox.oak
rlep rollout.lag=1
rloop rollout.lag=1
erl rollout.lag=1
trace annotator=model
trace annotator=nobody
trace annotator_prompt=Mark.
trace reward=majority
trace reward=reference annotator=random
trace key_spans=off reward_weight=0 hold_steps=None
self_distillation teacher=model
self_distillation teacher_model=lab-teacher
self_distillation teacher=model teacher_model=tiny
self_distillation coach=model
self_distillation reward=majority teacher_sees=feedback,
self_distillation reward=reference teacher_sees=feedback,
self_distillation reward=reference teacher_sees=right_sibling,
self_distillation teacher_sees=skill, skill_column=missing
self_distillation solution_prompt=Solution.
self_distillation feedback_prompt=Feedback.
self_distillation support=sampled vocabulary_clip=0.1
self_distillation enters=weight future_cost=sum
self_distillation enters=weight reward_weight=0
self_distillation reward_weight=0 refills=1
rlcsd teacher_sees=feedback,
rlcsd teacher_sees=feedback,reference sees_all=True {TEACHER}
erl reflection_prompt=Advice.
erl reflection_tokens=100000
r3l reflection_pattern=(
critique_grpo places=9
critique_grpo critic_model=lab-teacher
srpo min_accuracy=0.8 max_accuracy=0.2
srpo reflection_tag=<a>
lab_agents:grpo rollout.history=1
lab_agents:grpo rollout.lag=1
lab_agents:grpo reward=majority
lab_agents:grpo overlong_share=0.1
lab_agents:grpo expert_below=1
lab_agents:grpo brevity_weight=0.1
lab_agents:grpo kl_weight=0.1 kl_enters=reward
lab_agents:erl memory=paper
lab_agents:r3l turns=2
lab_agents:sdar annotator=random
lab_agents:rlcsd wrong_siblings=1
lab_agents:sage levels=1
pivoarl rollout.history=1
retroagent rollout.history=1
starpo_s kept_share=0.1
spiral env.name=doors
""".strip().split("\n")

# A bare name is a method on the plain script. All other cases get the rough one, with more and smaller groups.
ROUGH = [*(f"{name} rough" for name in NAMES), *VARIANTS, *LATER]
ROUGH_KEYS = {"rollout.prompts": 6, "rollout.group_size": 4, "eval.samples": 2, "eval.attempts": 3}


def _method(case):
    return case.split()[0].rpartition(":")[2]


def former_cases(cases):
    return [case + FORMERLY for case in cases if _method(case) in CORRECTED and case not in LATER]


def parse(case):
    """A case's method, and its overrides."""
    name, *settings = case.removesuffix(FORMERLY).split()
    keys = former_defaults(METHODS[_method(case)], "method.") if case.endswith(FORMERLY) else {}
    for key, _, value in (setting.partition("=") for setting in settings if setting != "rough"):
        keys[key if "." in key else f"method.{key}"] = value.rstrip(",").split(",") if "," in value else value
    return name, keys
