//! AWS's partitions, which are separate clouds with their own regions, ARNs and domains.

pub(crate) struct Partition {
    /// The second part of an ARN.
    pub name: &'static str,
    /// How the names of its regions start.
    regions: &'static str,
    pub domain: &'static str,
}

const fn partition(name: &'static str, regions: &'static str, domain: &'static str) -> Partition {
    Partition {
        name,
        regions,
        domain,
    }
}

const COMMERCIAL: Partition = partition("aws", "", "amazonaws.com");
const OTHERS: [Partition; 7] = [
    partition("aws-us-gov", "us-gov-", "amazonaws.com"),
    partition("aws-cn", "cn-", "amazonaws.com.cn"),
    partition("aws-eusc", "eusc-", "amazonaws.eu"),
    partition("aws-iso", "us-iso-", "c2s.ic.gov"),
    partition("aws-iso-b", "us-isob-", "sc2s.sgov.gov"),
    partition("aws-iso-e", "eu-isoe-", "cloud.adc-e.uk"),
    partition("aws-iso-f", "us-isof-", "csp.hci.ic.gov"),
];

impl Partition {
    pub fn of_region(region: &str) -> &'static Self {
        let is_home = |partition: &&Self| region.starts_with(partition.regions);
        OTHERS.iter().find(is_home).unwrap_or(&COMMERCIAL)
    }
}

/// An address of Amazon's own S3.
pub(crate) struct S3Host<'a> {
    /// This is `None` for an address that serves all regions.
    pub region: Option<&'a str>,
}

impl<'a> S3Host<'a> {
    /// The domain alone does not tell, since a load balancer in front of another store is under it
    /// too.
    pub fn parse(host: &'a str) -> Option<Self> {
        let mut partitions = OTHERS.iter().chain([&COMMERCIAL]);
        let within = |partition: &Partition| host.strip_suffix(partition.domain)?.strip_suffix('.');
        let labels = partitions.find_map(within)?.split('.');
        let labels: Vec<_> = labels.filter(|label| *label != "dualstack").collect();
        let region = match labels[..] {
            ["s3" | "s3-accelerate" | "s3-external-1"] => None,
            ["s3" | "s3-fips", region] | [.., "s3", region, "vpce"] => Some(region),
            [older] => Some(older.strip_prefix("s3-")?),
            _ => return None,
        };
        Some(Self { region })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amazons_own_s3_is_told_from_other_stores_on_aws() {
        for (host, region) in [
            ("s3.amazonaws.com", None),
            ("s3-accelerate.dualstack.amazonaws.com", None),
            ("s3.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("s3-eu-west-1.amazonaws.com", Some("eu-west-1")),
            (
                "s3-fips.dualstack.us-east-2.amazonaws.com",
                Some("us-east-2"),
            ),
            ("s3.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("s3.eusc-de-east-1.amazonaws.eu", Some("eusc-de-east-1")),
            (
                "bucket.vpce-1a-2b.s3.us-east-1.vpce.amazonaws.com",
                Some("us-east-1"),
            ),
        ] {
            assert_eq!(S3Host::parse(host).unwrap().region, region, "{host}");
        }
        for host in [
            "s3-123.eu-west-1.elb.amazonaws.com",
            "ec2-1-2-3-4.compute-1.amazonaws.com",
            "s3.eu-west-1.notamazonaws.com",
            "s3.eu-west-1.wasabisys.com",
        ] {
            assert!(S3Host::parse(host).is_none(), "{host}");
        }
    }

    #[test]
    fn a_region_is_in_the_partition_whose_prefix_it_has() {
        for (region, name) in [
            ("eu-west-1", "aws"),
            ("us-iso-east-1", "aws-iso"),
            ("us-isob-east-1", "aws-iso-b"),
            ("eusc-de-east-1", "aws-eusc"),
        ] {
            assert_eq!(Partition::of_region(region).name, name);
        }
    }
}
