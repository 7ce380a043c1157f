//! Random sequences of operations, against a model of c10's counts.

use proptest::prelude::*;
use proptest::sample::Index;
use rtorchptr::{StoragePtr, TensorPtr, WeakTensorPtr};

use crate::support::{Drops, seeded, view};

#[derive(Clone, Copy, Debug)]
enum Step {
    New,
    View,
    Clone,
    Drop,
    Downgrade,
    CloneWeak,
    Upgrade,
    DropWeak,
    Storage,
    DropStorage,
    RoundTrip,
    Copy,
}

/// Each pointer sits beside the number of the object that the model says it points to.
#[derive(Default)]
struct Model {
    owners: Vec<Drops>,
    owner_of_tensor: Vec<usize>,
    strong: Vec<(usize, TensorPtr)>,
    weak: Vec<(usize, WeakTensorPtr)>,
    storages: Vec<(usize, StoragePtr)>,
}

fn count<P>(pointers: &[(usize, P)], object: usize) -> usize {
    pointers.iter().filter(|(id, _)| *id == object).count()
}

fn pick<P>(pointers: &[(usize, P)], index: Index) -> Option<&(usize, P)> {
    (!pointers.is_empty()).then(|| index.get(pointers))
}

fn take<P>(pointers: &mut Vec<P>, index: Index) -> Option<P> {
    (!pointers.is_empty()).then(|| pointers.swap_remove(index.index(pointers.len())))
}

impl Model {
    fn add_tensor(&mut self, owner: usize, tensor: TensorPtr) {
        self.strong.push((self.owner_of_tensor.len(), tensor));
        self.owner_of_tensor.push(owner);
    }

    /// Does nothing if there is no pointer of the kind that the step needs.
    fn apply(&mut self, step: Step, index: Index) -> Option<()> {
        let (strong, weak) = (pick(&self.strong, index), pick(&self.weak, index));
        match step {
            Step::New => {
                self.owners.push(Drops::default());
                self.add_tensor(self.owners.len() - 1, self.owners.last()?.tensor());
            }
            Step::View => {
                let (id, tensor) = strong?;
                self.add_tensor(self.owner_of_tensor[*id], view(tensor, &[2], &[2], 1));
            }
            Step::Clone => self.strong.push(strong?.clone()),
            Step::Drop => drop(take(&mut self.strong, index)),
            Step::Downgrade => self.weak.push((strong?.0, strong?.1.downgrade())),
            Step::CloneWeak => self.weak.push(weak?.clone()),
            Step::Upgrade => {
                let (id, upgraded) = (weak?.0, weak?.1.upgrade());
                assert_eq!(upgraded.is_some(), count(&self.strong, id) > 0);
                self.strong.push((id, upgraded?));
            }
            Step::DropWeak => drop(take(&mut self.weak, index)),
            Step::Storage => {
                let (id, tensor) = strong?;
                self.storages.push((self.owner_of_tensor[*id], tensor.storage().unwrap()));
            }
            Step::DropStorage => drop(take(&mut self.storages, index)),
            Step::RoundTrip => {
                let (id, tensor) = take(&mut self.strong, index)?;
                // SAFETY: the reference is taken back at once.
                self.strong.push((id, unsafe { TensorPtr::from_raw(tensor.into_raw()) }.unwrap()));
            }
            Step::Copy => assert!(strong?.1.to_vec::<f32>().unwrap().contains(&3.)),
        }
        Some(())
    }

    fn users_of(&self, owner: usize) -> usize {
        let tensors = self.owner_of_tensor.iter().enumerate();
        let live = tensors.filter(|&(id, of)| *of == owner && count(&self.strong, id) > 0);
        live.count() + count(&self.storages, owner)
    }

    fn check(&self) {
        for (id, tensor) in &self.strong {
            assert_eq!(tensor.use_count(), count(&self.strong, *id));
            assert_eq!(tensor.weak_use_count(), count(&self.weak, *id) + 1);
        }
        for (id, weak) in &self.weak {
            assert_eq!(weak.use_count(), count(&self.strong, *id));
        }
        for (owner, storage) in &self.storages {
            assert_eq!(storage.use_count(), self.users_of(*owner));
        }
        for (owner, drops) in self.owners.iter().enumerate() {
            assert_eq!(drops.count(), usize::from(self.users_of(owner) == 0));
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<(Step, Index)>> {
    use Step::*;
    const ALL: &[Step] = &[
        New,
        View,
        Clone,
        Drop,
        Drop,
        Drop,
        Downgrade,
        CloneWeak,
        Upgrade,
        DropWeak,
        Storage,
        DropStorage,
        RoundTrip,
        Copy,
    ];
    prop::collection::vec((prop::sample::select(ALL), any::<Index>()), 0..80)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_counts_follow_the_model_and_each_owner_is_dropped_once(steps in steps()) {
        let mut model = Model::default();
        for (step, index) in steps {
            model.apply(step, index);
            model.check();
        }
        model.strong.clear();
        model.storages.clear();
        model.check();
    }
}
