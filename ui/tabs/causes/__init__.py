"""The Causes tab: which parts of the model write an answer, carry it, and can steer it."""

from tokenglass.ui.framework.expiry import EXPIRY_ACTIONS
from tokenglass.ui.framework.tab import Action, Tab, by_name
from tokenglass.ui.tabs.causes import actions, examples, steering_actions, steering_view, view
from tokenglass.ui.tabs.causes.graph import actions as graph_actions
from tokenglass.ui.tabs.causes.state import CausesState

TAB = Tab(
    name="causes",
    title="Causes",
    state=CausesState,
    draw=view.draw,
    hints=view.hints,
    question="Which parts of the model cause this answer?",
    subject=view.subject,
    card_subjects={"steer": steering_view.subject},
    actions=by_name(
        Action(actions.run, needs=("form",), is_priced=True),
        Action(actions.restore, on_result=True),
        Action(graph_actions.find_circuit, needs=("form",), is_priced=True),
        Action(graph_actions.patch_edges, on_result=True, is_priced=True),
        Action(graph_actions.keep_edges, on_result=True),
        Action(actions.attribute, on_result=True, is_priced=True),
        Action(actions.look_closer, on_result=True),
        Action(actions.sweep, needs=("patching",), on_result=True, is_priced=True),
        Action(actions.check_cell, on_result=True),
        Action(actions.apply_circuit, on_result=True, is_priced=True),
        *steering_actions.ACTIONS,
        Action(actions.open_attention),
        Action(examples.example, is_public=True),
        *EXPIRY_ACTIONS,
    ),
    recorded=examples.first_view,
    from_link=examples.from_link,
    fields={"text": "form.clean", "cells": "circuit_kind", "head": "patching.head"},
    carry_over=actions.carry_over,
)
