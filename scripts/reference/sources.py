"""How well each method's source is known: the best of what was read for it."""

_BY_SOURCE = {
    "Paper and code": "co_reward erl rlep sage srpo starpo_s sws",
    "Paper": "ahpo dro_r3 iort",
    "Authors' code": """arlcp constraint_rl covo critique_grpo discovered_po drift experiential failed_opd igpo inspo
        lamer laser mdpo mr_search opsd r3l reflexicoder reflexion retroagent rlanything rlcsd sdar sdpo seif
        self_redteam serl sotopia_pi spark spell spiral srt star tool_r0 writer_r1
        abo complementary_rl epo_safe icpi param_mem re_trac slea_rl""",
    "Others' code": "cispo dapo dpo dr_grpo gigpo grpo gspo online_dpo ppo reward_model rloo",
    "Others' notes": """batcoder distil echo eva expo knapsack_rl know_rl minirl mr_rlvr pivoarl reflect_retry_reward
        reflective_po replay_buffer restrain rloop rlrf rlsf rubric_self_reward safety_self_play score sdrl seed
        self_reinforcement sirlc ssr_zero svr_r1 trace triplay_rl
        agent_pro derived_prompts emg erl_heuristics instruction_population mars reflection_control sage_skills
        sentinel""",
    "Abstract": "dynamic_history j1 meta_reflection omar stepwise_dpo",
}

KNOWN_FROM = {method: source for source, methods in _BY_SOURCE.items() for method in methods.split()}
