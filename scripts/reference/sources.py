"""How well each method's source is known: the best of what was read for it."""

_BY_SOURCE = {
    "Paper and code": "co_reward erl rlep sage srpo starpo_s sws rapo",
    "Paper": "ahpo dars dro_r3 early_experience iort rlerr scft",
    "Authors' code": """arlcp constraint_rl covo critique_grpo discovered_po drift experiential failed_opd igpo inspo
        lamer laser mdpo mr_search opsd r3l reflexicoder reflexion retroagent rlanything rlcsd sdar sdpo seif
        self_redteam serl sotopia_pi spark spell spiral srt star tool_r0 writer_r1
        abo complementary_rl epo_safe icpi param_mem re_trac slea_rl
        afterburner agent_r arpo barl cleaner cpo csc_sql d_core ditto masa pipo reflector rlvmr s2r saas sd_grpo
        self_critical space spear ssrl webseer grpo_csv reinforce_pp sc_captioner vision_zero""",
    "Others' code": "cispo dapo dpo dr_grpo gigpo grpo gspo online_dpo ppo reward_model rloo her sight",
    "Others' notes": """batcoder distil echo eva expo knapsack_rl know_rl minirl mr_rlvr pivoarl reflect_retry_reward
        reflective_po replay_buffer restrain rloop rlrf rlsf rubric_self_reward safety_self_play score sdrl seed
        self_reinforcement sirlc ssr_zero svr_r1 trace triplay_rl
        agent_pro derived_prompts emg erl_heuristics instruction_population mars reflection_control sage_skills
        sentinel critical_training evoscale polychromic_ppo rubric_em""",
    "Abstract": "dynamic_history j1 meta_reflection omar stepwise_dpo adaptive_effort demo_regularised",
}

# Papers of which so little could be read that a method would be our guess, with what is nearest here.
LEFT_OUT = {
    "StepAgent": ("2411.03817", "Only the abstract, with no formula", "`critical_training`"),
    "RefineRL": ("2604.00790", "Only the abstract. As far as that goes, it is GRPO on revisions", "`afterburner`"),
    "TopoCurate": ("2603.01714", "Notes that name its quantities, and define none", "`curriculum.score`"),
    "ExIt": ("2509.04575", "The abstract and part of a review, with no formula or default", "`evoscale`"),
    "CEEH": ("2602.22642", "A machine-written summary, with no reliable formula", "`rapo`"),
    "SCMA": ("2601.21919", "Notes that do not give its penalty", "`arlcp`"),
    "Graph-based pruning": ("2604.05643", "A note that gives its two thresholds, and none of its rewards", "`rapo`"),
}

# Papers on images whose method is GRPO, with the task that stands for each.
AS_TASKS = {
    "Visual Jigsaw": "`jigsaw`",
    "Spatial-SSRL": "`spatial_ssrl`",
    "VideoSSR": "`video_ssr`",
    "ViSS-R1": "`viss_r1`",
    "UI-Shift": "`ui_shift`",
    "SE-GUI": "`click`, without the paper's filter on attention",
}
# Papers on images that are not built, with what each would need.
NOT_BUILT = {
    "Reflection-V": "The attention weights on the image, which fused kernels do not return",
    "Think-Reflect-Revise": "A safety judge, and a reward that we could not read",
    "HAR-GUI": "Episodes on real screens, a teacher's hints, and a click reward that we could not read",
    "GUI-Reflection": "A phone emulator, and a model that labels each step",
    "UI-Mem": "A phone emulator, and weights and thresholds that we could not read",
    "MindZero": "A grid world with a planner, whose likelihood is the reward",
    "EvoGround": "Real videos, and an image-text encoder",
    "SciTikZer": "A TeX renderer, and two models that compare pictures",
    "ConsiSpace": "Several views of a scene, and a 3-D encoder",
    "Reflective Test-Time Planning": "A robot simulator",
}

KNOWN_FROM = {method: source for source, methods in _BY_SOURCE.items() for method in methods.split()}
